"""A result as Markdown, for a GitHub Actions step summary."""

from textwrap import indent

from kvproof.harness.cases.results import Result
from kvproof.harness.reports.text import finding_text, summary_lines


def step_summary(result: Result) -> str:
    # Nothing inside an indented block is markup, and unlike a fence, no text can close it.
    blocks = [*map(finding_text, result.findings), "\n".join(summary_lines(result))]
    return f"### kvproof: {result.verdict}\n\n" + "".join(
        f"{indent(block, '    ')}\n\n" for block in blocks
    )
