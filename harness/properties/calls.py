"""`terminates` and `no-crash`: every call returns."""

import re
from collections import Counter

from kvproof.harness.cases.failures import Hung, Killed, Raised, Stalled
from kvproof.harness.cases.violation import Violation
from kvproof.harness.properties import facts
from kvproof.harness.properties.check import CaseContext, Check, hears

CALLS_THAT_MAY_FAIL = (
    "admit",
    "extend",
    "extend_unsampled",
    "speculate",
    "fork",
    "suspend",
    "resume",
    "commit",
)
"""These may let an injected fault through, which then counts as a refusal."""

_FRAME = re.compile(r"(?:[^:]*/)?(?P<file>[^/]*?):\d+ in (?P<function>[^:]+)(?:: (?P<source>.*))?")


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
        if fact.is_idle:
            evidence["waits"] = "yes"
        cause = f"stuck in {_function_at(fact.stuck_at) if fact.stuck_at else fact.call}"
        raise Violation(self.name, fact.call, message, fact.stack, evidence, cause)

    @hears(Stalled)
    def _stalled(self, fact: Stalled) -> None:
        message = f"{fact.during} did not return within {fact.patience:g} s"
        if fact.stack:
            message += f"; it is stuck at {fact.stack[-1]}"
        signature, cause = f"stall in {_last_function(fact)}", f"stuck in {_last_place(fact)}"
        raise Violation(self.name, signature, message, fact.stack, cause=cause)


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
        cause = _statement_at(fact.raised_at) if fact.raised_at else f"native code in {fact.call}"
        if fact.exception == "RecursionError":
            function, cause = fact.call, f"recursion in {_most_repeated(fact.stack) or fact.call}"
        message = f"{fact.call} raised {fact.exception}"
        if fact.detail:
            message += f": {fact.detail}"
        if fact.raised_at:
            message += f" ({_blame(fact.raised_at, is_adapters_own=fact.is_adapters_own)})"
        signature = f"{fact.exception} in {function}"
        raise Violation(self.name, signature, message, fact.stack, cause=cause)

    @hears(Killed)
    def _killed(self, fact: Killed) -> None:
        message = f"{fact.during} killed the process with {fact.cause}"
        signature = f"{fact.cause} in {_last_function(fact)}"
        raise Violation(self.name, signature, message, fact.stack, cause=_last_place(fact))


def _last_function(fact: Stalled | Killed) -> str:
    if not fact.stack:
        return fact.during
    _place, _, function = fact.stack[-1].rpartition(" in ")
    return function


def _last_place(fact: Stalled | Killed) -> str:
    return _function_at(fact.stack[-1]) if fact.stack else fact.during


def _blame(frame: str, *, is_adapters_own: bool) -> str:
    place = frame.partition(" in ")[0]
    if is_adapters_own:
        return f"at {place}, the adapter's own line: no engine in another file was running"
    return f"at {place}"


def _function_at(frame: str) -> str:
    """Return `file.py, function`, which stays as it is when lines move or the folder changes."""
    parts = _FRAME.fullmatch(frame)
    return f"{parts['file']}, {parts['function']}" if parts else frame


def _statement_at(frame: str) -> str:
    parts = _FRAME.fullmatch(frame)
    source = parts["source"] if parts else None
    return f"{_function_at(frame)}: {source}" if source else _function_at(frame)


def _most_repeated(stack: tuple[str, ...]) -> str | None:
    counts = Counter(map(_function_at, stack))
    return min((place for place, count in counts.items() if count > 1), default=None)
