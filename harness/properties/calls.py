"""`terminates` and `no-crash`: every call returns."""

from kvproof.harness.cases.failures import Hung, Killed, Raised, Stalled
from kvproof.harness.cases.violation import Violation
from kvproof.harness.properties import facts
from kvproof.harness.properties.check import CaseContext, Check, hears

CALLS_THAT_MAY_FAIL = ("admit", "extend", "speculate", "fork", "suspend", "resume", "commit")
"""These may let an injected fault through, which then counts as a refusal."""


class Terminates(Check):
    """No call runs or waits for ever."""

    name = "terminates"
    needs = (Hung, Stalled)

    @hears(Hung)
    def _hung(self, fact: Hung) -> None:
        message = f"{fact.call} did not return within {fact.limit}"
        if fact.stuck_at:
            message += f"; it is stuck at {fact.stuck_at}"
        evidence = {"limit": fact.limit, "stopped_by": fact.stopped_by}
        raise Violation(self.name, fact.call, message, fact.stack, evidence)

    @hears(Stalled)
    def _stalled(self, fact: Stalled) -> None:
        message = f"{fact.during} did not return within {fact.patience:g} s"
        if fact.stack:
            message += f"; it is stuck at {fact.stack[-1]}"
        raise Violation(self.name, f"stall in {_last_function(fact)}", message, fact.stack)


class NoCrash(Check):
    """No call raises or ends the process, except as a fault that the harness caused allows."""

    name = "no-crash"
    needs = (Raised, Killed)

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        self._is_disk_damaged = False

    @hears(facts.Damaged)
    def _damaged(self, fact: facts.Damaged) -> None:
        self._is_disk_damaged = True

    @hears(Raised)
    def _raised(self, fact: Raised) -> None:
        if fact.is_injected and fact.call in CALLS_THAT_MAY_FAIL:
            return
        if fact.call == "resume" and fact.is_os_error and self._is_disk_damaged:
            return
        # Which frame overflows the stack is chance, so there the call itself is the better name.
        function = fact.function or fact.call
        if fact.exception == "RecursionError":
            function = fact.call
        message = f"{fact.call} raised {fact.exception}"
        if fact.detail:
            message += f": {fact.detail}"
        raise Violation(self.name, f"{fact.exception} in {function}", message, fact.stack)

    @hears(Killed)
    def _killed(self, fact: Killed) -> None:
        message = f"{fact.during} killed the process with {fact.cause}"
        raise Violation(self.name, f"{fact.cause} in {_last_function(fact)}", message, fact.stack)


def _last_function(fact: Stalled | Killed) -> str:
    if not fact.stack:
        return fact.during
    _place, _, function = fact.stack[-1].rpartition(" in ")
    return function
