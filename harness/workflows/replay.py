"""Run a saved case again."""

import time
from dataclasses import replace
from pathlib import Path

from kvproof.harness.cases.case import SKIPPED, Case, Outcome
from kvproof.harness.cases.pins import Pins
from kvproof.harness.cases.profile import Profile
from kvproof.harness.cases.results import Finding, Result, Subject
from kvproof.harness.execution.adapter_check import watched_self_check
from kvproof.harness.execution.fork_check import refuse_if_fork_is_to_blame
from kvproof.harness.execution.single_case import (
    outcome_of,
    run_guarded,
)
from kvproof.harness.files.baseline import Baseline
from kvproof.harness.files.case_file import CaseFile
from kvproof.harness.isolation.journal import Journal
from kvproof.harness.isolation.recorder import Recorder
from kvproof.harness.isolation.watchdog import Death, Send, messages_from
from kvproof.harness.properties.unchecked import skipped
from kvproof.harness.workflows.accepting import known_under
from kvproof.reference.target import Rules, Target, UsageError


def replay(
    saved: CaseFile,
    path: Path,
    target: Target,
    subject: Subject,
    baseline: Baseline,
    patience: float,
    recorder: Recorder | None = None,
) -> Result:
    """Return a case's result. It is inconclusive if the case did not really run on this target."""
    case = saved.case()
    result = Result(subject.name, saved.seed, notices=list(target.notices))
    started = time.monotonic()
    profile, outcome = _run_watched(target, case, path, patience, recorder)
    if profile:
        result.skipped = skipped(profile)
        if lacking := profile.lacks(case):
            result.doubts.append(f"{path} needs what the target lacks: {', '.join(lacking)}")
    if outcome is None:
        return result
    refuse_if_fork_is_to_blame(target, outcome, patience)
    # So that the cause is the one that `check` gave, which a baseline may hold.
    pins = Pins.of_saved(case, saved.finding.cause if saved.finding else "", target.rules)
    outcome = pins.on_outcome(outcome)

    result.ops, result.cases = outcome.executed, 1
    result.reached_by_contract[case.contract] = outcome.reached
    seconds = result.search_seconds = time.monotonic() - started
    baseline = baseline.for_versions(target.versions)
    if outcome.breach is None:
        if doubt := _why_no_pass(saved, path, outcome):
            result.doubts.append(doubt)
    elif known := known_under(pins, target.rules, baseline, subject.name, outcome):
        result.known[known] += 1
    else:
        finding = Finding(subject, outcome.case, outcome.breach, outcome.notes, seconds, path)
        finding.details = outcome.details
        result.findings.append(finding)
    return result


def combined(results: list[Result]) -> Result:
    """Add up the results of several cases."""
    targets = dict.fromkeys(result.target for result in results)
    seeds = {result.seed for result in results}
    total = Result(", ".join(targets), seed=seeds.pop() if len(seeds) == 1 else None)
    for result in results:
        total.ops += result.ops
        total.cases += result.cases
        total.search_seconds += result.search_seconds
        total.add_reached(result.reached_by_contract)
        total.skipped += [name for name in result.skipped if name not in total.skipped]
        total.findings += result.findings
        total.known += result.known
        total.doubts += result.doubts
        total.notices += [notice for notice in result.notices if notice not in total.notices]
    return total


def _run_watched(
    target: Target, case: Case, path: Path, patience: float, recorder: Recorder | None
) -> tuple[Profile | None, Outcome | None]:
    """There is no profile if the target dies first, and no outcome if it cannot run the case."""

    def work(journal: Journal, send: Send) -> None:
        profile = watched_self_check(target, journal, patience)
        send(replace(profile, rules=Rules()))  # Rules may hold lambdas, which do not pickle.
        if profile.lacks(case):
            return
        try:
            send(run_guarded(target, case, patience, journal=journal, recorder=recorder))
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from None

    profile, outcome = None, None
    for message in messages_from(work, patience):
        match message:
            case Profile():
                profile = replace(message, rules=target.rules)
            case Outcome():
                outcome = message
            case Death():
                outcome = outcome_of(message)
    return profile, outcome


def _why_no_pass(saved: CaseFile, path: Path, outcome: Outcome) -> str | None:
    """Say why a case that broke nothing still shows nothing, if that is so."""
    if outcome.undeclared:
        rules = ", ".join(f"{rule}=True" for rule in outcome.undeclared)
        return f"{path} needs what the target lacks: Rules({rules})"
    failed_at = saved.finding.op_index if saved.finding else None
    if failed_at is not None and outcome.notes[failed_at] == SKIPPED:
        return f"{path}: step {failed_at + 1}, which failed when it was saved, was skipped"
    if saved.ops and not outcome.executed:
        return f"{path}: every step was skipped"
    return None
