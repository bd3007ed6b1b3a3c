"""Run one case on two targets, and find the first op after which they differ."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from kvproof.harness.cases.case import Case, Outcome
from kvproof.harness.cases.violation import Violation
from kvproof.harness.execution.executor import Executor
from kvproof.harness.search.shrink import shrink

Pair = tuple[Executor, Executor]


@dataclass(frozen=True)
class Difference:
    case: Case  # Up to the op that differs.
    seen: tuple[str, str]


class _Seen(NamedTuple):
    result: str
    counters: str = ""


def _observe(executor: Executor, case: Case) -> list[_Seen]:
    """Say what each op gave. Slots are left out, since equal caches may number them differently."""
    seen: list[_Seen] = []
    with executor.guard:
        execution = executor.start(case.contract, case.config)
        calls = getattr(execution.run, "calls", None)
        for op in case.ops:
            result, pools = execution.apply(op) or "returns", []
            if execution.outcome().undeclared:
                break  # This target's scheduler would not make the call.
            if execution.breach:
                return [*seen, _Seen(f"breaks {', '.join(execution.breach.kind())}")]
            if calls and "counters" in calls.has:
                try:
                    pools = [str(pool) for pool in calls.call("counters").values() if any(pool)]
                except Violation as violation:
                    pools = [str(violation)]
            seen.append(_Seen(result, "; ".join(pools)))
    return seen


def first_difference(pair: Pair, case: Case) -> Difference | None:
    sides = zip(_observe(pair[0], case), _observe(pair[1], case), strict=False)
    for index, (one, other) in enumerate(sides):
        seen = one.result, other.result
        if one.counters and other.counters:
            seen = "; ".join(one), "; ".join(other)
        if seen[0] != seen[1]:
            return Difference(replace(case, ops=case.ops[: index + 1]), seen)
    return None


def shortest_difference(
    pair: Pair, difference: Difference, can_run: Callable[[Case], bool]
) -> Difference:
    def attempt(case: Case) -> Outcome | None:
        found = first_difference(pair, case) if can_run(case) else None
        return Outcome(found.case) if found else None

    *_, best = (Outcome(difference.case), *shrink(Outcome(difference.case), attempt))
    return first_difference(pair, best.case) or difference
