"""One self-contained page that steps through a case. No text of a user's reaches its script."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from kvproof.harness.cases.case import Breach
from kvproof.harness.cases.wording import printable
from kvproof.harness.reports.narration import ToldStep
from kvproof.harness.reports.text import sentence
from kvproof.harness.reports.view import View


def report_page(
    title: str, subtitle: str, steps: Sequence[tuple[ToldStep, View]], breach: Breach | None
) -> str:
    """Fill in `report.html.jinja`. If there is a breach, it belongs to the last step."""
    environment = Environment(
        autoescape=True,
        finalize=_printable_unless_markup,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["sentence"] = sentence
    script = _resource("report.js")
    return environment.from_string(_resource("report.html.jinja")).render(
        title=title,
        subtitle=subtitle,
        steps=steps,
        breach=breach,
        style=_resource("report.css"),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _printable_unless_markup(value: object) -> object:
    """Escaping stops tags, but lets through control characters and those that reverse text."""
    is_markup = hasattr(value, "__html__")
    return value if is_markup else printable(str(value))


def _resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")
