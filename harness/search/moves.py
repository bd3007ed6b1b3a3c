"""Draw the next op for a run. It knows the contracts, and nothing about any particular bug.

Whether an op may run is the run's to say. A move only says how often to try it, and with what.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, ClassVar, Generic, TypeVar

from kvproof.harness.cases.case import Contract
from kvproof.harness.cases.ops import Kind, Op
from kvproof.harness.cases.profile import Profile
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.execution.run import Run
from kvproof.harness.search.choices import Choose, pick, sometimes, tailed
from kvproof.harness.search.palette import Palette
from kvproof.harness.search.shapes import SMALL, Shape
from kvproof.reference.target import Rules
from kvproof.reference.vocabulary import Config

R = TypeVar("R", bound=Run)

_USUAL_LIVE = 4
_IN_EVERY_CASE = 4
_TRIES_MAX = 50
_HEAVY_FACTOR = 3


@dataclass(frozen=True)
class Move:
    """How one kind of op is drawn."""

    draw: Callable[[Any, Choose], Op]
    weight: int
    chance_in_four: int = _IN_EVERY_CASE  # Of being part of a case at all.
    suits_case: Callable[[Config, Rules], bool] | None = None
    is_wanted: Callable[[Any], bool] | None = None  # The search's own limits, asked each time.
    is_needed: Callable[[Shape], object] | None = None  # For what the shape makes large.
    capability: str | None = None  # One that the op needs under this contract only.


@dataclass(frozen=True)
class Menu:
    """One case's own subset of ops and features. It is drawn before the instance is built."""

    palette: Palette
    kinds: tuple[Kind, ...]  # Each as many times as its weight.
    uses_chunks: bool
    reuses_names: bool
    live_max: int  # Admits stop here. A fork or a submit may add one more.
    flags: tuple[str, ...] = ()  # Those that its requests may have.
    uses_samples: bool = False


class Moves(ABC, Generic[R]):
    """Draws from one menu. Each contract has a subclass with its table."""

    table: ClassVar[Mapping[Kind, Move]]

    def __init__(self, choose: Choose, run: R, profile: Profile, menu: Menu | None = None) -> None:
        self.run = run
        self.menu = menu or self.draw_menu(choose, profile, run.contract, run.config)
        self.palette = self.menu.palette
        self.shape = self.palette.shape
        self.kinds = self.menu.kinds
        self.live_max = self.menu.live_max
        self.drawn = 0
        self.is_stuck = False  # Requests do not end, so more would only pile up.
        self._name_numbers = count()

    @classmethod
    def draw_menu(
        cls,
        choose: Choose,
        profile: Profile,
        contract: Contract,
        config: Config,
        shape: Shape = SMALL,
    ) -> Menu:
        """Return some of the ops and features that suit the target and the config."""
        rules, has = profile.rules, profile.capabilities[contract]
        kinds: list[Kind] = []
        is_skewed = sometimes(choose)
        for kind, move in cls.table.items():
            capability = kind.capability or move.capability
            is_offered = not capability or capability in has
            suits_case = move.suits_case is None or move.suits_case(config, rules)
            if is_offered and suits_case and _is_included(choose, move, shape):
                kinds += [kind] * (_skewed(choose, move.weight) if is_skewed else move.weight)
        return Menu(
            Palette.draw(choose, rules, config.block_size, shape),
            tuple(kinds),
            uses_chunks=rules.chunked_prefill and sometimes(choose),
            reuses_names=sometimes(choose, 4),
            live_max=_USUAL_LIVE + tailed(choose, 1),
            flags=tuple(flag for flag in rules.request_flags if sometimes(choose, 4)),
            uses_samples="samples" in has and sometimes(choose, 3),
        )

    # Single ops, by the table.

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

    def new_name(self, taken: Container[str], *, may_reuse: bool = False) -> str:
        """Return a name that is not taken: the first such, or else one that was never drawn."""
        numbers = count() if may_reuse else self._name_numbers
        return next(name for name in map(self.palette.spelling.name, numbers) if name not in taken)

    # What a plot is made of. Each op must have run before the next is asked for.

    @abstractmethod
    def population(self) -> int:
        """Return how many requests are live, or paths attached."""

    @abstractmethod
    def arrive(self, choose: Choose, prompt: PromptData) -> Iterator[Op]:
        """Yield ops that start a request with this prompt."""

    @abstractmethod
    def leave(self, choose: Choose, staying: int) -> Iterator[Op]:
        """Yield ops that end all but so many requests."""

    def arrive_together(self, choose: Choose, prompts: Sequence[PromptData]) -> Iterator[Op]:
        """Yield ops that start a few requests, in one step if the contract has steps."""
        for prompt in prompts:
            yield from self.arrive(choose, prompt)

    def gather(self, choose: Choose, prompts: Iterator[PromptData]) -> Iterator[Op]:
        """Yield ops that start a request for each prompt, and end none."""
        for prompt in prompts:
            yield from self.arrive(choose, prompt)

    def step_together(self, choose: Choose) -> Iterator[Op]:
        """Yield ops that put as many requests as may be in one step."""
        yield from ()

    def pipeline(self, choose: Choose) -> Iterator[Op]:
        """Yield ops that plan each step while the last is in flight, if the harness plans them."""
        yield from ()

    def serve(self, choose: Choose, prompt: PromptData) -> Iterator[Op]:
        """Yield ops that take one request from its start to its end."""
        staying = self.population()
        yield from self.arrive(choose, prompt)
        yield from self.leave(choose, staying)

    def serve_in_chunks(self, choose: Choose, prompt: PromptData, budget: int) -> Iterator[Op]:
        """Like `serve`, with so many tokens to a step if that is for the harness to say."""
        yield from self.serve(choose, prompt)


def _skewed(choose: Choose, weight: int) -> int:
    """A long run of one kind of op, or one with none of another, is rare at the usual weights."""
    return pick(choose, (weight, weight, _HEAVY_FACTOR * weight, 1))


def _is_included(choose: Choose, move: Move, shape: Shape) -> bool:
    if move.chance_in_four == _IN_EVERY_CASE or (move.is_needed and move.is_needed(shape)):
        return True
    return choose(4) >= 4 - move.chance_in_four
