"""One self-contained page that steps through a case. No text of a user's reaches its script."""

import base64
import hashlib
import html
from collections.abc import Mapping, Sequence
from importlib.resources import files

from kvproof.harness.cases.case import Breach
from kvproof.harness.cases.wording import printable
from kvproof.harness.reports.text import sentence
from kvproof.harness.reports.view import BlockView, RequestView, View

_STATES = {
    "free": "free",
    "held": "held by one request",
    "shared": "shared",
    "cached": "cached, and evictable",
    "unread": "has KV, and no reader (free or cached)",
    "unwritten": "never written",
}


class _Markup(str):
    """Text that is already HTML. Any other string is escaped."""


def _tag(name: str, *children: str, **attributes: object) -> _Markup:
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(printable(str(value)))}"'
        for key, value in attributes.items()
    )
    inner = "".join(
        child if isinstance(child, _Markup) else html.escape(printable(child)) for child in children
    )
    return _Markup(f"<{name}{listed}>{inner}</{name}>")


def _tree(view: View) -> _Markup:
    rows = [
        _tag(
            "li",
            _tag("span", label),
            class_="node" if depth else "root",
            style=f"--depth:{min(depth, 24)}",
        )
        for depth, label in view.tree
    ]
    return _tag(
        "section",
        _tag("h3", view.tree_title),
        _tag("ul", *rows, class_="tree") if rows else _tag("p", "Empty."),
    )


def _block(block: BlockView, marked_slot: str | None) -> _Markup:
    cells = [
        _tag(
            "span",
            token or "·",
            title=f"slot {slot}: {meaning}",
            class_="slot wrong" if str(slot) == marked_slot else "slot",
        )
        for slot, token, meaning in block.slots
    ]
    readers = f": {' '.join(block.readers)}" if block.readers else ""
    return _tag(
        "li",
        _tag("small", f"{block.number} {block.state}{readers}"),
        _tag("div", *cells),
        class_=f"block {block.state}",
    )


def _request(request: RequestView, evidence: Mapping[str, str], has_groups: bool) -> _Markup:
    is_reader = (request.name, str(request.group)) == (
        evidence.get("reader"),
        evidence.get("group"),
    )
    marked = evidence.get("position") if is_reader else None
    cells = [
        _tag(
            "td",
            _tag("b", token),
            _tag("small", f"slot {slot}" if slot >= 0 else "none"),
            class_="wrong" if str(at) == marked else "",
        )
        for at, (token, slot) in enumerate(request.slots)
    ]
    return _tag(
        "tr",
        _tag(
            "th",
            f"{request.name}, group {request.group}" if has_groups else request.name,
            scope="row",
        ),
        *cells,
    )


def _failure(breach: Breach) -> _Markup:
    evidence = breach.evidence
    parts = [_tag("h3", f"This breaks {breach.property}"), _tag("p", sentence(breach.message))]
    if "slot" in evidence:
        rows = [
            (f"Who wrote slot {evidence['slot']}", evidence["writer"], evidence["found"]),
            (
                f"Who reads it, at position {evidence['position']}",
                evidence["reader"],
                evidence["expected"],
            ),
        ]
        head = _tag("tr", _tag("td"), _tag("th", "Request"), _tag("th", "Takes it to be the KV of"))
        parts.append(
            _tag(
                "table",
                head,
                *(_tag("tr", _tag("th", a), _tag("td", b), _tag("td", c)) for a, b, c in rows),
            )
        )
    if breach.stack:
        parts.append(_tag("ol", *(_tag("li", frame) for frame in breach.stack), class_="stack"))
    return _tag("div", *parts, class_="failure")


def _panel(number: int, title: str, view: View, breach: Breach | None) -> _Markup:
    evidence = breach.evidence if breach else {}
    parts = [_tag("h2", f"{number}. {title}"), *([_failure(breach)] if breach else []), _tree(view)]
    for index, (name, blocks) in enumerate(view.pools.items()):
        marked = (
            evidence.get("slot")
            if len(view.pools) == 1 or evidence.get("group") == str(index)
            else None
        )
        states = dict.fromkeys(block.state for block in blocks)
        legend = _tag(
            "p", *(_tag("span", _STATES[state], class_=state) for state in states), class_="legend"
        )
        parts.append(
            _tag(
                "section",
                _tag("h3", name),
                _tag("ul", *(_block(b, marked) for b in blocks), class_="pool"),
                legend,
            )
        )
    if view.pools:
        has_groups = any(request.group for request in view.requests)
        rows = [_request(request, evidence, has_groups) for request in view.requests]
        parts.append(
            _tag(
                "section",
                _tag("h3", "Requests"),
                _tag("table", *rows, class_="requests") if rows else _tag("p", "None is live."),
            )
        )
    if view.is_cut:
        parts.append(_tag("p", "This case is large, so only the start of each part is drawn."))
    return _tag("article", *parts, id=f"step-{number}")


def report_page(
    title: str, subtitle: str, steps: Sequence[tuple[str, View]], breach: Breach | None
) -> str:
    """If there is a breach, it belongs to the last step."""
    style, script = (
        files(__package__).joinpath(f"report.{kind}").read_text("utf-8") for kind in ("css", "js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    numbered = [
        (n, text, view, breach if n == len(steps) else None)
        for n, (text, view) in enumerate(steps, 1)
    ]
    links = [
        _tag("li", _tag("a", text, href=f"#step-{n}", class_="fails" if fails else ""))
        for n, text, _, fails in numbered
    ]
    keys = _tag(
        "p",
        _tag("kbd", "←"),
        " ",
        _tag("kbd", "→"),
        " step, ",
        _tag("kbd", "Home"),
        " first, ",
        _tag("kbd", "End"),
        " last",
    )
    body = _tag(
        "body",
        _tag("header", _tag("h1", title), _tag("p", subtitle)),
        _tag("nav", _tag("ol", *links), keys, aria_label="Steps"),
        _tag("main", *(_panel(*step) for step in numbered), aria_live="polite"),
        _tag("script", _Markup(script)),
    )
    head = _Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy"'
        f" content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'\">"
    )
    head = _tag("head", head, _tag("title", title), _tag("style", _Markup(style)))
    return f"<!doctype html>\n{_tag('html', head, body, lang='en')}\n"
