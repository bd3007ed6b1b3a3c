"""Remember a case for each point of the target's code that few cases reach."""

import random
from collections import defaultdict
from collections.abc import Callable, Container
from dataclasses import dataclass

from kvproof.harness.cases.case import Case, Outcome
from kvproof.harness.search.choices import Choose, sometimes
from kvproof.harness.search.coverage import Point, Points
from kvproof.harness.search.effort import effort_of

_CASES_PER_COMMON_POINT = 4  # A point is common once one case in so many has reached it.
_REACHES_OF_A_COMMON_POINT_MIN = 6
_EFFORT_OF_A_KEPT_CASE_MAX = 1000
_SEEDS = 2**32


@dataclass
class Kept:
    """A case that passed, and how often it has been mutated."""

    case: Case
    effort: float
    mutants: int = 0


@dataclass
class Aim:
    """A point, with the cheapest case that reaches it."""

    file: str
    point: Point
    kept: Kept
    is_changed: bool
    reaches: int = 0

    def weight(self) -> float:
        """The less that is known of what lies near a point, the more it is worth a mutant."""
        return 1 / (self.reaches + self.kept.mutants) ** 2


class Corpus:
    """`changed_in` gives the lines of a file that are to be favoured, however common they are."""

    def __init__(self, changed_in: Callable[[str], Container[Point]]) -> None:
        self.cases_seen = 0
        self._changed_in = changed_in
        self._aims: defaultdict[str, dict[Point, Aim]] = defaultdict(dict)
        self._common: defaultdict[str, set[Point]] = defaultdict(set)

    def add(self, outcome: Outcome, points: Points) -> bool:
        """Count what a case reached. Return whether it is kept as the first to reach something."""
        self.cases_seen += 1
        # No op could follow these.
        if outcome.breach or outcome.is_unfinished or "shutdowns" in outcome.reached:
            return False
        kept = Kept(outcome.case, effort_of(outcome.case, outcome.notes))
        if kept.effort > _EFFORT_OF_A_KEPT_CASE_MAX:
            return False
        is_first = False
        for file, ran in points.items():
            aims = self._aims[file]
            for point in ran - self._common[file]:
                if point not in aims:
                    aims[point] = Aim(file, point, kept, point in self._changed_in(file))
                    is_first = True
                aim = aims[point]
                aim.reaches += 1
                if kept.effort < aim.kept.effort:
                    aim.kept = kept
        return is_first

    def drop_common_points(self) -> Points:
        """Stop aiming at what many cases reach anyway. Return all such points so far."""
        least = max(self.cases_seen // _CASES_PER_COMMON_POINT, _REACHES_OF_A_COMMON_POINT_MIN)
        for aim in self._all_aims():
            if aim.reaches >= least and not aim.is_changed:
                del self._aims[aim.file][aim.point]
                self._common[aim.file].add(aim.point)
        return self._common

    def draw_aim(self, choose: Choose) -> Aim | None:
        """Return a point to mutate a case for. If any changed line has run, half are of those."""
        aims = self._all_aims()
        changed = [aim for aim in aims if aim.is_changed]
        if changed and sometimes(choose):
            aims = changed
        if not aims:
            return None
        (aim,) = random.Random(choose(_SEEDS)).choices(aims, [each.weight() for each in aims])
        aim.kept.mutants += 1
        return aim

    def _all_aims(self) -> list[Aim]:
        return [aim for aims in self._aims.values() for aim in aims.values()]
