"""Share a search's effort between drawn cases and scale cases, three parts to two."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from kvproof.harness.cases.case import Case, Outcome
from kvproof.harness.execution.executor import Executor
from kvproof.harness.isolation.guard import Guard

_OPS_BEFORE_SCALE = 3000  # Most bugs show in a small case, which is also far quicker to shrink.
_DRAWN_PER_SCALE = 1.5
_TOKENS_THAT_COST_A_CALL = 20


@dataclass
class _Spent:
    ops: int = 0
    effort: float = 0.0


class ScalePacer:
    """Measures effort in seconds, or else in calls and tokens, which are the same in every run."""

    def __init__(self, guard: Guard, *, is_by_time: bool) -> None:
        self._guard = guard
        self._is_by_time = is_by_time
        self._drawn = _Spent()
        self._scale = _Spent()

    def is_turn_of_scale(self) -> bool:
        """Say whether scale cases have had less than their share."""
        drawn, scale = self._drawn, self._scale
        if drawn.ops < _OPS_BEFORE_SCALE or drawn.effort < _DRAWN_PER_SCALE * scale.effort:
            return False
        return self._is_by_time or drawn.ops >= _DRAWN_PER_SCALE * scale.ops

    def drawn(self, outcomes: Iterator[Outcome]) -> Outcome:
        """Return the next drawn case's outcome."""
        return self._charged(self._drawn, partial(next, outcomes))

    def scale(self, executor: Executor, case: Case) -> Outcome:
        """Run a scale case."""
        return self._charged(self._scale, partial(executor.run, case))

    def _charged(self, spent: _Spent, run: Callable[[], Outcome]) -> Outcome:
        started, calls_before = time.monotonic(), self._guard.calls
        outcome = run()
        spent.ops += max(outcome.executed, 1)
        if self._is_by_time:
            spent.effort += time.monotonic() - started
        else:
            tokens = sum(op.size() for op in outcome.case.ops)
            spent.effort += self._guard.calls - calls_before + tokens / _TOKENS_THAT_COST_A_CALL
        return outcome
