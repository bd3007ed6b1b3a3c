"""Run the same cases on two targets, and find the first op after which they differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from kvproof.harness.cases.case import Breach, Case, Outcome
from kvproof.harness.cases.violation import Violation
from kvproof.harness.execution.adapter_check import self_check
from kvproof.harness.execution.executor import Executor
from kvproof.harness.execution.run import Run
from kvproof.harness.execution.single_case import breach_of
from kvproof.harness.isolation.guard import PATIENCE_SECONDS, Guard
from kvproof.harness.isolation.journal import Journal
from kvproof.harness.isolation.watchdog import Death, Send, messages_from
from kvproof.harness.search.shrink import smallest
from kvproof.harness.search.swarm import swarm
from kvproof.reference.target import Target, UsageError


@dataclass(frozen=True)
class Difference:
    """A case that ends with the op that differs, and what each target gave for that op."""

    case: Case
    seen: tuple[str, str]


@dataclass(frozen=True)
class Agreement:
    """The targets gave the same for this many ops."""

    ops: int


def compare(
    targets: tuple[Target, Target], cases: Sequence[Case], ops: int, seed: int
) -> Difference | Agreement | Breach:
    """Compare on the given cases, or else on `ops` drawn ops. A `Breach` means that one died."""

    def work(journal: Journal, send: Send) -> None:
        pair = _Pair(targets, journal)
        send(pair.compare_given(cases) if cases else pair.compare_drawn(ops, seed))

    (answer,) = messages_from(work, PATIENCE_SECONDS)
    if isinstance(answer, Death):
        return breach_of(answer)
    assert isinstance(answer, Difference | Agreement)
    return answer


class _Pair:
    def __init__(self, targets: tuple[Target, Target], journal: Journal) -> None:
        guard = Guard(pulse=journal.pulse)
        self._executors = [Executor(target, guard, journal) for target in targets]
        self._profiles = [self_check(executor) for executor in self._executors]

    def compare_given(self, cases: Sequence[Case]) -> Difference | Agreement:
        for case in cases:
            if lacking := self._lacks(case):
                raise UsageError(f"a case needs what a target lacks: {', '.join(lacking)}")
        return self._compare(iter(cases))

    def compare_drawn(self, ops: int, seed: int) -> Difference | Agreement:
        answer = self._compare(self._drawn_cases(ops, seed))
        return self._shortest(answer) if isinstance(answer, Difference) else answer

    def _lacks(self, case: Case) -> list[str]:
        return [need for profile in self._profiles for need in profile.lacks(case)]

    def _drawn_cases(self, ops: int, seed: int) -> Iterator[Case]:
        outcomes = swarm(self._executors[0], self._profiles[0], str(seed))
        while ops > 0:
            case = next(outcomes).case
            if self._lacks(case):
                ops -= 1  # Every case costs something, so that the budget always ends.
            else:
                ops -= max(len(case.ops), 1)
                yield case

    def _compare(self, cases: Iterator[Case]) -> Difference | Agreement:
        ops = 0
        for case in cases:
            if difference := self._first_difference(case):
                return difference
            ops += len(case.ops)
        return Agreement(ops)

    def _first_difference(self, case: Case) -> Difference | None:
        first, second = (_observe(executor, case) for executor in self._executors)
        for index, (one, other) in enumerate(zip(first, second, strict=False)):
            seen = (one.result, other.result)
            if one.counters and other.counters:
                seen = ("; ".join(one), "; ".join(other))
            if seen[0] != seen[1]:
                return Difference(replace(case, ops=case.ops[: index + 1]), seen)
        return None

    def _shortest(self, difference: Difference) -> Difference:
        def attempt(case: Case) -> Outcome | None:
            found = None if self._lacks(case) else self._first_difference(case)
            return Outcome(found.case) if found else None

        shortest = smallest(Outcome(difference.case), attempt)
        return self._first_difference(shortest.case) or difference


class _Seen(NamedTuple):
    result: str
    counters: str = ""


def _observe(executor: Executor, case: Case) -> list[_Seen]:
    """Say what each op gave. Slots are left out, since equal caches may number them differently."""
    seen: list[_Seen] = []
    with executor.guard:
        execution = executor.start(case.contract, case.config)
        for op in case.ops:
            result = execution.apply(op) or "returns"
            if execution.outcome().undeclared:
                break  # This target's scheduler would not make the call.
            if execution.breach:
                seen.append(_Seen(f"breaks {', '.join(execution.breach.kind())}"))
                break
            assert execution.run is not None
            seen.append(_Seen(result, _describe_counters(execution.run)))
    return seen


def _describe_counters(run: Run) -> str:
    if run.contract == "tree" or "counters" not in run.door.has:
        return ""
    try:
        return "; ".join(str(pool) for pool in run.door.counters().values() if any(pool))
    except Violation as violation:
        return str(violation)
