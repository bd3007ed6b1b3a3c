"""Findings and results as plain text."""

from collections.abc import Callable, Mapping
from itertools import groupby
from typing import TypeVar

from kvproof.harness.cases.results import Bounds, Finding, Result
from kvproof.harness.cases.wording import counted, printable, shell_word
from kvproof.harness.files.case_file import case_file_of
from kvproof.harness.reports.coverage_text import changed_lines, coverage_lines
from kvproof.harness.reports.narration import ToldStep, describe_config, told_steps

T = TypeVar("T")

_AT_EACH_END = 20
_IN_THE_CASE = "which the case has"
_IN_THE_REPORT = "which `kvproof report` shows"


def replay_command(finding: Finding) -> str:
    """Return the shell command that runs a saved finding again."""
    path = str(finding.path)
    if path.startswith("-"):  # It would be read as a flag.
        path = f"./{path}"
    words = ["kvproof", "replay", path, "--target", finding.subject.name, *finding.subject.flags]
    return " ".join(map(shell_word, words))


def sentence(message: str) -> str:
    """End a message with a full stop, unless it has one or leads into a stack."""
    return message if message.endswith((".", ":")) else f"{message}."


def finding_text(finding: Finding) -> str:
    """Return the steps, what broke, and how to replay it. An unsaved case is given in full."""
    breach = finding.breach
    heading = "FINDING" if finding.is_confirmed else "UNCONFIRMED"
    lines = [f"{heading} {breach.property} ({describe_config(finding.case)})"]
    lines += _step_lines(told_steps(finding))
    lines.append(f"  {sentence(breach.message)}")
    lines += [f"    {frame}" for frame in breach.stack]
    lines.append(f"  signature: {breach.signature}")
    lines.append(f"  cause:     {breach.cause}")
    if finding.path:
        lines.append(f"  replay:    {replay_command(finding)}")
    else:
        lines.append(f"  {finding.unsaved}. Save this as a .json file:")
        lines += case_file_of(finding).text().splitlines()
    return "\n".join(map(printable, lines))


def _step_lines(steps: list[ToldStep]) -> list[str]:
    numbered = [
        [f"  {number}. {step.text}", *_detail_lines(step)] for number, step in enumerate(steps, 1)
    ]
    shown = _without_middle(numbered, lambda count: [f"  ... {count:,} more steps, {_IN_THE_CASE}"])
    return [line for lines in shown for line in lines]


def _detail_lines(step: ToldStep) -> list[str]:
    shown = _without_middle(step.details, lambda count: f"... {count:,} more, {_IN_THE_REPORT}")
    return [f"       {line}" for line in shown]


def _without_middle(items: list[T], gap: Callable[[int], T]) -> list[T]:
    """A bug that needs a long life would bury its message under thousands of lines."""
    if len(items) <= 3 * _AT_EACH_END:
        return items
    return [*items[:_AT_EACH_END], gap(len(items) - 2 * _AT_EACH_END), *items[-_AT_EACH_END:]]


def summary_lines(result: Result) -> list[str]:
    """Return the lines that end a run: what it covered and left out, and last the verdict."""
    lines = _reached_lines(result)
    if result.skipped:
        lines.append(f"skipped: {_by_reason(result.skipped)}")
    lines += [f"bounded: {_bounded(bounds)}" for bounds in result.bounds]
    if result.coverage is not None:
        lines += coverage_lines(result.coverage)
    if result.changed is not None:
        lines += changed_lines(result.changed)
    for known, count in result.known.items():
        cases = counted(count, "case")
        lines.append(f"known: {known.title()}, in {cases}: {known.reason}")
    lines += [f"notice: {notice}" for notice in result.notices]
    if not result.findings:
        lines += [f"inconclusive: {doubt}" for doubt in result.doubts]
    lines.append(_verdict_line(result))
    return [printable(line) for line in lines]


def _reached_lines(result: Result) -> list[str]:
    if len(result.reached_by_contract) <= 1:
        return [f"reached: {_reached(result.reached)}"]
    return [
        f"reached: {contract}: {_reached(counts)}"
        for contract, counts in sorted(result.reached_by_contract.items())
    ]


def _reached(reached: Mapping[str, int]) -> str:
    """List each count, except that pairs of features are too many to name."""
    singles = sorted(name for name in reached if not name.startswith("pair:"))
    parts = [f"{name} {reached[name]:,}" for name in singles]
    if pairs := len(reached) - len(singles):
        parts.append(f"{counted(pairs, 'pair')} of features")
    return ", ".join(parts) or "nothing"


def _by_reason(skipped: list[str]) -> str:
    """Join neighbours that share a reason: `a (why)` and `b (why)` become `a, b (why)`."""
    parts = []
    for reason, entries in groupby(skipped, key=lambda entry: entry.partition(" (")[2]):
        names = ", ".join(entry.partition(" (")[0] for entry in entries)
        parts.append(f"{names} ({reason}")  # The reason still has its closing bracket.
    return "; ".join(parts)


def _bounded(bounds: Bounds) -> str:
    extent = "each op in each distinct state" if bounds.complete else "cut short"
    return (
        f"{bounds.contract}, {extent}, to a depth of {bounds.depth}"
        f" ({bounds.description}): {bounds.states:,} distinct states"
    )


def _verdict_line(result: Result) -> str:
    noun = "new finding" if result.known else "finding"
    found = counted(len(result.findings), noun) if result.findings else f"no {noun}s"
    effort = f"{counted(result.ops, 'op')} in {counted(result.cases, 'case')}"
    return (
        f"{result.verdict.upper()}: {found} on {result.target},"
        f" after {effort} and {result.search_seconds:.1f} s"
    )
