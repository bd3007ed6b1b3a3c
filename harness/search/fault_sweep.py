"""Fail each fault point of a case in turn: its first passing, then its second, until none fires."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count

from kvproof.harness.cases.case import Case, Outcome
from kvproof.harness.cases.ops import Fault
from kvproof.harness.execution.executor import Executor


def sweep(executor: Executor, case: Case, points: Iterable[str]) -> Iterator[Outcome]:
    """Yield the case's outcome with each fault, one-off and lasting, in place of its own."""
    ops = tuple(op for op in case.ops if not isinstance(op, Fault))
    for point in points:
        for lasting in (False, True):
            for after in count():
                outcome = executor.run(replace(case, ops=(Fault(point, after, lasting), *ops)))
                yield outcome
                if not outcome.reached[f"fault:{point}"]:
                    break
