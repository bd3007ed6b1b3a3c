"""Shrink a failing case, with a bounded effort: delete ops, then make all that is left smaller."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from itertools import islice, zip_longest

from kvproof.harness.cases.case import SKIPPED, Case, Outcome
from kvproof.harness.search import candidates
from kvproof.harness.search.effort import effort_of

Attempt = Callable[[Case], Outcome | None]
"""Runs a case, and returns its outcome if it still fails in the wanted way."""

_EFFORT_MAX = 200_000
_FRUITLESS_EFFORT_MAX = 15_000  # A pass that spends this much on nothing gives way to the next.
_FRUITLESS_TRIES_MIN = 6


def shrink(outcome: Outcome, attempt: Attempt, *, only_deletes: bool = False) -> Iterator[Outcome]:
    """Yield ever smaller failures. Unless the last is costly, no single op can be removed from it.

    No candidate is larger than its case, and none is tried twice, so this ends.
    """
    passes = candidates.DELETIONS if only_deletes else candidates.PASSES
    tries = _Tries(outcome, attempt)
    has_improved = True
    while has_improved:
        has_improved = False
        for candidates_of in passes:
            place = 0
            # After a success, go on from the same place among the new case's candidates.
            while found := tries.first_failure(candidates_of(outcome.case), place):
                place, outcome = found
                has_improved = True
                yield outcome
    if SKIPPED in outcome.notes and (shorter := attempt(_without_skipped_ops(outcome))):
        outcome = shorter  # The effort ran out before they could go one by one.
        yield outcome
    if renamed := attempt(candidates.renamed(outcome.case)):
        yield renamed


def smallest(outcome: Outcome, attempt: Attempt, *, only_deletes: bool = False) -> Outcome:
    """Return the last that `shrink` yields, or the outcome itself if nothing is smaller."""
    best = outcome
    for smaller in shrink(outcome, attempt, only_deletes=only_deletes):
        best = smaller
    return best


def without_one_op(case: Case) -> Iterator[Case]:
    """Yield the case without each op in turn, or nothing if running all those costs too much."""
    if len(case.ops) * effort_of(case) <= _FRUITLESS_EFFORT_MAX:
        yield from candidates.without_one_op(case)


class _Tries:
    """Runs each candidate at most once, while there is effort left."""

    def __init__(self, first: Outcome, attempt: Attempt) -> None:
        self._attempt = attempt
        self._tried = {_key(first.case)}
        # A candidate has no notes yet, and ops that are refused cost far less than they seem to.
        self._discount = effort_of(first.case, first.notes) / effort_of(first.case)
        self._effort_left: float = _EFFORT_MAX

    def first_failure(self, cases: Iterator[Case], start: int) -> tuple[int, Outcome] | None:
        """Return the first case from `start` on that fails, with its place."""
        effort, tries = 0.0, 0
        for place, case in enumerate(islice(cases, start, None), start):
            is_fruitless = effort > _FRUITLESS_EFFORT_MAX and tries >= _FRUITLESS_TRIES_MIN
            if is_fruitless or self._effort_left <= 0:
                break
            if (key := _key(case)) in self._tried:
                continue
            self._tried.add(key)
            cost = self._discount * effort_of(case)
            self._effort_left -= cost
            effort, tries = effort + cost, tries + 1
            if outcome := self._attempt(case):
                return place, outcome
        return None


def _without_skipped_ops(outcome: Outcome) -> Case:
    pairs = zip_longest(outcome.case.ops, outcome.notes)
    return replace(outcome.case, ops=tuple(op for op, note in pairs if note != SKIPPED))


def _key(case: Case) -> Hashable:
    return repr(case.config), case.ops  # A config holds a dict, so it has no hash.
