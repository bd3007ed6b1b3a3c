"""A result as Markdown, for a GitHub Actions step summary."""

from textwrap import indent

from kvproof.harness.cases.results import Result
from kvproof.harness.reports.text import finding_text, summary_lines

BYTES_MAX = 1 << 20
"""GitHub drops the whole of a step's summary if it is larger."""

_CUT = "\n\nThe rest is left out for its size. The log has it.\n\n"


def step_summary(result: Result, bytes_max: int = BYTES_MAX) -> str:
    """Return a heading with the verdict, then the summary and each finding as code blocks."""
    blocks = ["\n".join(summary_lines(result))]
    blocks += map(finding_text, (*result.findings, *result.unconfirmed))
    # Nothing inside an indented block is markup, and unlike a fence, no text can close it.
    paragraphs = [f"### kvproof: {result.verdict}", *(indent(block, "    ") for block in blocks)]
    return _cut_to("\n\n".join(paragraphs) + "\n\n", bytes_max)


def _cut_to(text: str, bytes_max: int) -> str:
    encoded = text.encode()
    if len(encoded) <= bytes_max:
        return text
    room = bytes_max - len(_CUT)
    return encoded[:room].decode(errors="ignore") + _CUT if room > 0 else ""
