"""Draw the next op for a run. It knows the contracts, and nothing about any particular bug.

Whether an op may run is the run's to say. A move only says how often to try it, and with what.
"""

from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from string import ascii_uppercase
from typing import Any, ClassVar, Generic, TypeVar

from kvproof.harness.cases.ops import Kind, Op
from kvproof.harness.cases.profile import Profile
from kvproof.harness.execution.run import Run
from kvproof.harness.search.draws import Choose, Palette, pick, sometimes

R = TypeVar("R", bound=Run)

LIVE_MAX = 4  # Admits stop here. A fork or a submit may add one more.
_IN_EVERY_CASE = 4
_TRIES_MAX = 50


@dataclass(frozen=True)
class Move:
    """How one kind of op is drawn."""

    draw: Callable[[Any, Choose], Op]
    weight: int
    chance_in_four: int = _IN_EVERY_CASE  # Of being part of a case at all.
    suits_case: Callable[[Any], bool] | None = None  # Asked once, of the config and the rules.
    is_wanted: Callable[[Any], bool] | None = None  # The search's own limits, asked each time.


def request_names() -> Iterator[str]:
    """Yield A to Z, and then R27, R28 and so on."""
    yield from ascii_uppercase
    yield from (f"R{number}" for number in count(len(ascii_uppercase) + 1))


class Moves(Generic[R]):
    """One case's own subset of ops and features. Each contract has a subclass with its table."""

    table: ClassVar[Mapping[Kind, Move]]

    def __init__(self, choose: Choose, run: R, profile: Profile) -> None:
        self.run = run
        self._capabilities = profile.capabilities[run.contract]
        self.palette = Palette.draw(choose, run.rules, run.config.block_size)
        self.uses_chunks = run.rules.chunked_prefill and sometimes(choose)
        self.drawn = 0
        self.kinds: list[Kind] = []  # Each as many times as its weight.
        for kind, move in self.table.items():
            if self._is_supported(kind, move) and _is_included(choose, move):
                self.kinds += [kind] * move.weight
        self._names = request_names()

    def draw(self, choose: Choose) -> Op | None:
        """Return an op of a kind that is possible, or None if the case cannot go on."""
        for _ in range(_TRIES_MAX):
            kind = pick(choose, self.kinds)
            if self.is_possible(kind):
                return self.draw_kind(choose, kind)
        return None

    def is_possible(self, kind: Kind) -> bool:
        """Say whether the run allows this kind of op now, and the search wants it."""
        is_wanted = self.table[kind].is_wanted
        return (is_wanted is None or is_wanted(self)) and self.run.is_enabled(kind)

    def draw_kind(self, choose: Choose, kind: Kind) -> Op:
        """Return an op of a kind that is possible."""
        self.drawn += 1
        return self.table[kind].draw(self, choose)

    def request_for(self, choose: Choose, kind: Kind) -> str:
        """Return a request that this kind of op may name now."""
        return pick(choose, self.run.candidates(kind))

    def new_name(self, taken: Container[str]) -> str:
        """Return a name that this case has not drawn yet."""
        return next(name for name in self._names if name not in taken)

    def _is_supported(self, kind: Kind, move: Move) -> bool:
        if kind.capability and kind.capability not in self._capabilities:
            return False
        return move.suits_case is None or move.suits_case(self)


def _is_included(choose: Choose, move: Move) -> bool:
    return move.chance_in_four == _IN_EVERY_CASE or choose(4) >= 4 - move.chance_in_four
