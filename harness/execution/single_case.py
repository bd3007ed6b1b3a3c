"""Run one case by itself: under a guard of its own, or in a process of its own."""

from kvproof.harness.cases.case import Breach, Case, Outcome
from kvproof.harness.cases.configs import slots_in
from kvproof.harness.cases.violation import Violation
from kvproof.harness.execution.executor import Executor, fuel_for_size
from kvproof.harness.isolation.guard import Guard
from kvproof.harness.isolation.journal import Journal
from kvproof.harness.isolation.recorder import Recorder
from kvproof.harness.isolation.watchdog import Death, Send, messages_from
from kvproof.harness.properties.check import CaseContext
from kvproof.harness.properties.judge import Judge
from kvproof.reference.target import Rules, Target

_OPS_OF_A_SHORT_CASE = 50


def size_of(case: Case) -> int:
    """Count its slots, ops and tokens, with which the cost of one call may grow."""
    return slots_in(case.config) + sum(1 + op.size() for op in case.ops)


def fuel_for(case: Case) -> int:
    """Return how many lines of Python one call may run. It grows with the case."""
    return fuel_for_size(size_of(case))


def run_guarded(
    target: Target,
    case: Case,
    patience: float,
    fuel: int | None = None,
    journal: Journal | None = None,
    recorder: Recorder | None = None,
) -> Outcome:
    """Run a case in this process. Each call gets `patience` seconds, and `fuel` lines if given."""
    guard = Guard(patience, fuel, journal.pulse if journal else lambda: None, recorder)
    guard.waits_for_threads = len(case.ops) <= _OPS_OF_A_SHORT_CASE
    return Executor(target, guard, journal).run(case)


def run_isolated(target: Target, case: Case, patience: float) -> Outcome:
    """Like `run_guarded`, in a process of its own."""

    def work(journal: Journal, send: Send) -> None:
        send(run_guarded(target, case, patience, journal=journal))

    (result,) = messages_from(work, patience)
    if isinstance(result, Death):
        return outcome_of(result)
    assert isinstance(result, Outcome)
    return result


def breach_of(death: Death) -> Breach:
    """Return the judge's verdict on a process that stalled or died. No rule excuses either."""
    judge = Judge(death.case.contract, CaseContext(death.case.config, Rules()))
    try:
        judge.hear(death.failure)
    except Violation as violation:
        return Breach.of(violation, death.op_index, case=death.case)
    raise AssertionError(f"the judge accepted {death.failure}")


def outcome_of(death: Death) -> Outcome:
    """Return the outcome of the case that a process was running. Its notes died with it."""
    return Outcome(death.case, breach_of(death), notes=[""] * len(death.case.ops))
