"""Findings and results as plain text."""

from itertools import groupby

from kvproof.harness.cases.results import Finding, Result
from kvproof.harness.cases.wording import counted, printable, shell_word
from kvproof.harness.files.case_file import case_file_of
from kvproof.harness.reports.narration import describe_config, describe_steps


def _by_reason(skipped: list[str]) -> str:
    groups = groupby((entry.partition(" (") for entry in skipped), key=lambda parts: parts[2])
    return "; ".join(f"{', '.join(name for name, *_ in group)} ({why}" for why, group in groups)


def replay_command(finding: Finding) -> str:
    subject = finding.subject
    path = str(finding.path)
    words = ["kvproof", "replay", f"./{path}" if path.startswith("-") else path]
    return " ".join(map(shell_word, [*words, "--target", subject.name, *subject.flags]))


def sentence(message: str) -> str:
    return message if message.endswith((".", ":")) else f"{message}."


def finding_text(finding: Finding) -> str:
    breach = finding.breach
    steps = describe_steps(finding.case, finding.notes, breach)
    lines = [f"FINDING {breach.property} ({describe_config(finding.case)})"]
    lines += [f"  {number}. {step}" for number, step in enumerate(steps, 1)]
    lines += [f"  {sentence(breach.message)}", *(f"    {frame}" for frame in breach.stack)]
    lines.append(f"  signature: {breach.signature}")
    if finding.path:
        lines.append(f"  replay:    {replay_command(finding)}")
    else:
        lines += [
            f"  {finding.unsaved}. Save this as a .json file:",
            *case_file_of(finding).text().splitlines(),
        ]
    return "\n".join(map(printable, lines))


def summary_lines(result: Result) -> list[str]:
    singles = sorted(item for item in result.reached.items() if not item[0].startswith("pair:"))
    counts = [f"{name} {count:,}" for name, count in singles]
    pairs = len(result.reached) - len(singles)
    counts += [f"{counted(pairs, 'pair')} of features"] if pairs else []
    lines = [f"reached: {', '.join(counts) or 'nothing'}"]
    lines += [f"skipped: {_by_reason(result.skipped)}"] if result.skipped else []
    for bounds in result.bounds:
        extent = "every sequence" if bounds.complete else "cut short, of the sequences"
        lines.append(
            f"bounded: {bounds.contract}, {extent} of up to {bounds.depth} ops"
            f" ({bounds.description}): {bounds.states:,} distinct states"
        )
    lines += [
        f"known: {k.property}, {k.signature}, in {counted(count, 'case')}: {k.reason}"
        for k, count in result.known.items()
    ]
    lines += [f"inconclusive: {doubt}" for doubt in result.doubts if not result.findings]
    noun = "new finding" if result.known else "finding"
    found = counted(len(result.findings), noun) if result.findings else f"no {noun}s"
    effort = f"{counted(result.ops, 'op')} in {counted(result.cases, 'case')}"
    lines.append(
        f"{result.verdict.upper()}: {found} on {result.target},"
        f" after {effort} and {result.search_seconds:.1f} s"
    )
    return [printable(line) for line in lines]
