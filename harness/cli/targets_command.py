"""`kvproof targets`."""

import json
from argparse import Namespace
from typing import NamedTuple

from kvproof.harness.cases.case import Verdict
from kvproof.harness.cases.pins import Value, spelled
from kvproof.harness.cases.wording import printable
from kvproof.harness.cli.loading import load
from kvproof.harness.execution.registry import list_targets, module_of


class _Option(NamedTuple):
    name: str
    default: Value
    values: list[Value]
    meaning: str | None


def run(arguments: Namespace) -> Verdict:
    """List the targets, or the options of one."""
    if arguments.name is None:
        _show_targets(arguments)
    else:
        _show_options(arguments)
    return "pass"


def _show_targets(arguments: Namespace) -> None:
    """List every registered target, and mark those whose engine is not installed."""
    listings = list(list_targets())
    if arguments.json:
        values = [{**listing._asdict(), "available": not listing.missing} for listing in listings]
        print(json.dumps(values, indent=2))
        return
    width = max((len(listing.name) for listing in listings), default=0)
    for listing in listings:
        note = " [not installed]" if listing.missing else ""
        print(f"{listing.name:{width}}  {listing.summary}{note}")


def _show_options(arguments: Namespace) -> None:
    """Load the target, since its options may depend on the release that is installed."""
    target, subject = load(arguments.name, arguments)
    meanings = getattr(module_of(subject.name), "OPTION_MEANINGS", {})
    options = [
        _Option(name, drawn[0], list(dict.fromkeys(drawn)), meanings.get(name))
        for name, drawn in target.rules.options.items()
    ]
    if arguments.json:
        value = {"name": subject.name, "options": [option._asdict() for option in options]}
        print(json.dumps(value, indent=2))
    elif options:
        print(printable(f"{subject.name} draws these options. Pin one with --option NAME=VALUE."))
        print(*_table(options), sep="\n")
    else:
        print(printable(f"{subject.name} has no options"))


def _table(options: list[_Option]) -> list[str]:
    has_meanings = any(option.meaning for option in options)
    rows = [("option", "default", "drawn", "meaning" if has_meanings else "")]
    for name, default, values, meaning in options:
        rows.append((name, spelled(default), ", ".join(map(spelled, values)), meaning or ""))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [printable("  ".join(map(str.ljust, row, widths)).rstrip()) for row in rows]
