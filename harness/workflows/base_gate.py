"""Replay a change's findings on the code before it, to tell the bugs that it brought."""

from dataclasses import replace
from pathlib import Path

from kvproof.harness.cases.results import Finding, Known, Result, Subject
from kvproof.harness.files.case_file import CaseFile
from kvproof.reference.target import UsageError

_OLD = "the base has it too"


def refuse_unless_a_finding(saved: CaseFile, path: Path) -> None:
    """Raise `UsageError` for a case that has no failure to compare, such as one of a corpus."""
    if saved.finding is None:
        raise UsageError(f"{path}: at finding: there is none, and --on-base compares it")


def judged_on_base(replayed: Result, saved: CaseFile, path: Path, subject: Subject) -> Result:
    """Return a result in which the saved finding stands, unless the base failed in the same way."""
    breach = saved.finding
    assert breach is not None
    result = replace(replayed, findings=[], doubts=[])
    if any(each.breach.kind() == breach.kind() for each in replayed.findings):
        result.known[Known(breach.property, breach.signature, _OLD)] += 1
    else:
        no_notes = [""] * len(saved.ops)  # The base's own would tell of another run.
        result.findings.append(Finding(subject, saved.case(), breach, no_notes, path=path))
    return result
