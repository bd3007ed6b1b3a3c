"""Run one case on two targets, and find the first op after which they differ."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from kvproof.harness.cases import Case, Outcome
from kvproof.harness.errors import Violation
from kvproof.harness.executor import Executor
from kvproof.harness.shrink import shrink

Pair = tuple[Executor, Executor]


@dataclass(frozen=True)
class Difference:
    case: Case  # Up to the op that differs.
    seen: tuple[str, str]


def observe(executor: Executor, case: Case) -> list[str]:
    """Say what each op gave. Slots are left out, since equal caches may number them differently."""
    seen: list[str] = []
    with executor.guard:
        execution = executor.start(case.contract, case.config)
        calls = getattr(execution.run, "calls", None)
        for op in case.ops:
            parts = [execution.apply(op)]
            if execution.breach:
                return [*seen, f"breaks {execution.breach.property}, {execution.breach.signature}"]
            if calls and "counters" in calls.has:
                try:
                    parts += [str(pool) for pool in calls.call("counters").values() if any(pool)]
                except Violation as violation:
                    parts.append(str(violation))
            seen.append("; ".join(filter(None, parts)) or "returns")
    return seen


def first_difference(pair: Pair, case: Case) -> Difference | None:
    for index, seen in enumerate(zip(observe(pair[0], case), observe(pair[1], case), strict=False)):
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
