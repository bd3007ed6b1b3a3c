"""A result as Markdown, for a GitHub Actions step summary."""

from textwrap import indent

from kvproof.harness.cases.results import Result
from kvproof.harness.reports.text import finding_text, summary_lines


def step_summary(result: Result) -> str:
    """Return a heading with the verdict, then each finding and the summary as code blocks."""
    blocks = [finding_text(finding) for finding in result.findings]
    blocks.append("\n".join(summary_lines(result)))
    # Nothing inside an indented block is markup, and unlike a fence, no text can close it.
    paragraphs = [f"### kvproof: {result.verdict}", *(indent(block, "    ") for block in blocks)]
    return "\n\n".join(paragraphs) + "\n\n"
