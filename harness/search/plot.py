"""The ops of a large case: grow what is to be large, act on it, drain it, and look at what is left.

Ops drawn by weight alone stay near where they start, so these phases drive a case far from there.
"""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from kvproof.harness.cases import ops
from kvproof.harness.cases.ops import Op
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.search.choices import Choose, pick, sometimes, usually
from kvproof.harness.search.effort import Meter
from kvproof.harness.search.moves import Moves
from kvproof.harness.search.workloads import by_weight, one_of_each

_OPS_IN_AN_ACT = 12
_TWINS = 6
_REVISITS = 8
_OPS_PER_REQUEST = 3
_RESIDENTS = (0, 0, 1, 2, 3)  # Requests that stay live while others come and go.


def plot(choose: Choose, moves: Moves[Any], meter: Meter) -> Iterator[Op]:
    """Each op must have run, and been added to the meter, before the next is asked for."""
    return _Plot(choose, moves, meter).ops()


class _Plot:
    def __init__(self, choose: Choose, moves: Moves[Any], meter: Meter) -> None:
        self._choose = choose
        self._moves = moves
        self._meter = meter
        self._shape = moves.shape
        self._palette = moves.palette
        self._config = moves.run.config
        self._history: list[PromptData] = moves.run.history

    def ops(self) -> Iterator[Op]:
        """Yield the whole case."""
        phases = (
            (0.55, self._grow()),
            (0.1, self._act(_OPS_IN_AN_ACT)),
            (0.2, self._drain()),
            (0.2, self._turn_the_pool_over()),
            (0.1, self._revisit()),
            (0.05, self._act(_OPS_IN_AN_ACT)),
        )
        for share, phase in phases:
            limit = self._meter.spent + share * self._shape.effort
            for op in phase:
                if self._moves.is_stuck:
                    return
                yield op
                if self._meter.spent > limit:
                    break

    def _grow(self) -> Iterator[Op]:
        shape = self._shape
        if shape.pool or shape.tier:
            yield from self._turn_the_pool_over()
            yield from self._revisit()
        if shape.scopes:
            yield from self._one_prompt_in_many_scopes()
        if shape.prompt or shape.window or shape.marks or shape.output:
            yield from self._twins()
        if shape.crowd:
            yield from self._crowd()
        if shape.life:
            yield from self._long_life()
        if shape.drafts or shape.name:
            yield from self._act(3 * _OPS_IN_AN_ACT)

    def _act(self, count: int) -> Iterator[Op]:
        """Draw as a small case does, from where this one stands."""
        moves = self._moves
        moves.live_max = moves.population() + moves.menu.live_max
        yield from by_weight(self._choose, moves, count)

    def _drain(self) -> Iterator[Op]:
        """A count that went wrong shows when its block is let go too soon, so leave a few."""
        staying = pick(self._choose, (1, 1, 2, 0, self._moves.population() // 2))
        yield from self._moves.leave(self._choose, staying)

    def _turn_the_pool_over(self) -> Iterator[Op]:
        """Serve new prompts until they could have pushed every block out of every tier."""
        config, choose = self._config, self._choose
        if self._moves.run.contract == "tree":
            return
        blocks_each = max(config.num_blocks // pick(choose, (3, 6, 16)), 1)
        blocks = config.num_blocks + config.host_blocks + config.disk_blocks
        for _ in range(blocks // blocks_each + 2):
            prompt = self._palette.fresh_prompt(choose, blocks_each * config.block_size + 1)
            yield from self._moves.serve(choose, prompt)

    def _revisit(self) -> Iterator[Op]:
        """Ask for prompts of any age, whose blocks may have moved or gone."""
        for _ in range(min(len(self._history), _REVISITS)):
            yield from self._moves.serve(self._choose, pick(self._choose, self._history))

    def _one_prompt_in_many_scopes(self) -> Iterator[Op]:
        choose, prompt = self._choose, self._base_prompt()
        field = pick(choose, self._palette.scope_fields)
        for number in range(self._shape.scopes + 1):
            scope = self._palette.numbered_scope(prompt.scope, field, number)
            yield from self._moves.serve(choose, replace(prompt, scope=scope))

    def _twins(self) -> Iterator[Op]:
        """Serve each twice, since a wrong key may show only when it is hit."""
        choose, base = self._choose, self._base_prompt()
        yield from self._moves.serve(choose, base)
        for _ in range(_TWINS):
            yield from self._moves.serve(choose, self._history[-1])
            yield from self._moves.serve(choose, self._palette.twin(choose, base))

    def _crowd(self) -> Iterator[Op]:
        choose, moves = self._choose, self._moves
        base = self._base_prompt()
        if self._shape.sharers and usually(choose, 4):  # Some publish only when a request ends.
            yield from moves.serve(choose, base)
        prompts = (self._prompt_in_a_crowd(base) for _ in range(self._shape.crowd))
        yield from moves.gather(choose, prompts)
        if sometimes(choose):
            yield from moves.step_together(choose)

    def _prompt_in_a_crowd(self, base: PromptData) -> PromptData:
        own = self._short_fresh_prompt()
        if not self._shape.sharers:
            return own
        return replace(base.followed_by(own.tokens[:1]), priority=own.priority)

    def _long_life(self) -> Iterator[Op]:
        life = self._shape.life
        if sometimes(self._choose, 4):
            yield from self._act(_OPS_PER_REQUEST * life)
        else:
            yield from self._rounds(life)

    def _rounds(self, count: int) -> Iterator[Op]:
        """Requests come and go, and the same one or two things happen to each."""
        choose, moves = self._choose, self._moves
        kinds = list(dict.fromkeys(moves.kinds))
        habits = [pick(choose, kinds) for _ in range(choose(3))]
        residents = 0 if ops.Clear in habits else pick(choose, _RESIDENTS)
        residents += self._shape.crowd
        moves.live_max = residents + moves.menu.live_max
        fresh_in_four = pick(choose, (4, 3, 2, 0))
        for _ in range(count):
            if choose(4) < fresh_in_four:
                prompt = self._short_fresh_prompt()
            else:
                prompt = self._palette.prompt(choose, self._history)
            yield from moves.arrive(choose, prompt)
            yield from one_of_each(choose, moves, [k for k in habits if k is not ops.Clear])
            yield from moves.leave(choose, residents)
            if ops.Clear in habits:  # Most caches refuse one until they are idle.
                yield moves.draw_kind(choose, ops.Clear)

    def _base_prompt(self) -> PromptData:
        """Return a prompt of at least one block that can be hit, and long if the shape says so."""
        size = self._config.block_size
        length = max(self._shape.prompt_length(size), size) + 1 + self._choose(size)
        return self._palette.marked_prompt(self._choose, length)

    def _short_fresh_prompt(self) -> PromptData:
        length = 1 + self._choose(2 * self._config.block_size)
        return self._palette.fresh_prompt(self._choose, length)
