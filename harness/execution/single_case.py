"""Run one case by itself: under a guard of its own, or in a process of its own."""

from kvproof.harness.cases.case import Case, Outcome
from kvproof.harness.cases.configs import slots_in
from kvproof.harness.cases.ops import Repeat
from kvproof.harness.execution.executor import Executor
from kvproof.harness.isolation.guard import Guard
from kvproof.harness.isolation.journal import Journal
from kvproof.harness.isolation.watchdog import Death, Send, messages_from
from kvproof.reference.target import Target


def fuel_for(case: Case) -> int:
    """Return how many lines of Python one call may run. It grows with the case."""
    size = slots_in(case.config)
    for op in case.ops:
        tokens = getattr(getattr(op, "prompt", op), "tokens", ())
        size += 1 + len(tokens) * (op.times if isinstance(op, Repeat) else 1)
    return 20_000 + 100 * size


def run_guarded(
    target: Target, case: Case, patience: float, fuel: int = 0, journal: Journal | None = None
) -> Outcome:
    """Run a case in this process, with `fuel` times its own allowance if that is given."""
    guard = Guard(
        patience, fuel * fuel_for(case) or None, journal.pulse if journal else lambda: None
    )
    return Executor(target, guard, journal).run(case)


def run_isolated(target: Target, case: Case, patience: float, fuel: int = 0) -> Outcome:
    """Run a case in a process of its own."""

    def work(journal: Journal, send: Send) -> None:
        send(run_guarded(target, case, patience, fuel, journal))

    (result,) = messages_from(work, patience)
    if isinstance(result, Death):
        return outcome_of(result)
    assert isinstance(result, Outcome)
    return result


def outcome_of(death: Death) -> Outcome:
    return Outcome(death.case, death.breach, [""] * len(death.case.ops))
