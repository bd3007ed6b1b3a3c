"""Run a saved case again."""

import time
from pathlib import Path

from kvproof.harness.cases.case import SKIPPED, Outcome
from kvproof.harness.cases.profile import Profile
from kvproof.harness.cases.results import Finding, Result, Subject
from kvproof.harness.execution.adapter_check import watched_self_check
from kvproof.harness.execution.single_case import outcome_of, run_guarded, run_isolated
from kvproof.harness.files.baseline import Baseline
from kvproof.harness.files.case_file import CaseFile
from kvproof.harness.isolation.journal import Journal
from kvproof.harness.isolation.watchdog import Death, Send, messages_from
from kvproof.harness.search.triage import CONFIRMING_FACTOR, QUICK_SECONDS, is_hang
from kvproof.reference.target import Target


def replay(
    saved: CaseFile,
    path: Path,
    target: Target,
    subject: Subject,
    baseline: Baseline,
    patience: float,
) -> Result:
    case = saved.case()
    result = Result(subject.name, saved.seed)
    started = time.monotonic()

    def work(journal: Journal, send: Send) -> None:
        profile = watched_self_check(target, journal, patience)
        send(profile)
        if not profile.lacks(case):
            send(run_guarded(target, case, min(QUICK_SECONDS, patience), journal=journal))

    outcome = None
    for message in messages_from(work, patience):
        if isinstance(message, Profile):
            result.skipped = message.skipped()
            if lacking := message.lacks(case):
                result.doubts.append(f"{path} needs what the target lacks: {', '.join(lacking)}")
        else:
            outcome = outcome_of(message) if isinstance(message, Death) else message
    if not isinstance(outcome, Outcome):
        return result
    if is_hang(outcome):
        outcome = run_isolated(target, case, patience, CONFIRMING_FACTOR)

    result.ops, result.cases, result.reached = outcome.executed, 1, outcome.reached
    result.search_seconds = time.monotonic() - started
    failed_at = saved.finding.op_index if saved.finding else None
    if outcome.breach is None:
        if outcome.undeclared:
            rules = ", ".join(f"{rule}=True" for rule in outcome.undeclared)
            result.doubts.append(f"{path} needs what the target lacks: Rules({rules})")
        elif failed_at is not None and outcome.notes[failed_at] == SKIPPED:
            result.doubts.append(
                f"{path}: step {failed_at + 1}, which failed when it was saved, was skipped"
            )
        elif case.ops and not outcome.executed:
            result.doubts.append(f"{path}: every step was skipped")
    elif known := baseline.known(subject.name, outcome):
        result.known[known] += 1
    else:
        result.findings.append(
            Finding(
                subject, outcome.case, outcome.breach, outcome.notes, result.search_seconds, path
            )
        )
    return result


def combined(results: list[Result]) -> Result:
    seeds = {result.seed for result in results}
    total = Result(
        ", ".join(dict.fromkeys(r.target for r in results)),
        seeds.pop() if len(seeds) == 1 else None,
    )
    for result in results:
        total.ops += result.ops
        total.cases += result.cases
        total.search_seconds += result.search_seconds
        total.reached += result.reached
        total.skipped += [name for name in result.skipped if name not in total.skipped]
        total.findings += result.findings
        total.known += result.known
        total.doubts += result.doubts
    return total
