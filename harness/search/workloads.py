"""The orders of ops that suit several contracts. Each op runs before the next is drawn."""

from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice
from typing import Any

from msgspec.structs import replace

from kvproof.harness.cases.ops import (
    Clear,
    Commit,
    Kind,
    Launch,
    Op,
    Release,
    Resume,
    Shutdown,
    Step,
)
from kvproof.harness.cases.prompts import DEFAULT_SCOPE, PromptData
from kvproof.harness.search.choices import Choose, pick, sometimes
from kvproof.harness.search.moves import Moves

Workload = Callable[[Choose, Any], Iterator[Op]]
"""Its second argument is the `Moves` of the case's contract."""

_LENGTHS = (8, 16, 24, 48)
_CASES_PER_READ_BACK = 3
_CASES_PER_PIPELINE = 4
_READ_BACKS = 5
_READ_BACKS_PER_CLEAR = 3
_WORKING_SET_MAX = 12
_WAVES = (3, 5, 8)
_WAVE_SIZES = (1, 2, 3, 4, 6)
_GENERATIONS = (1, 2, 3)
_SIBLINGS = (2, 2, 3)
_HABITS_MAX = 3
_ROUNDS_OF_HABITS = (2, 3, 5)
_NO_HABITS = (Commit, Launch, Release, Resume, Shutdown, Step)
_RUNGS = 10
_ROUNDS_OF_EROSION = 3
_ASKS_PER_ROUND = 4
_CHUNK_BLOCKS = (2, 3, 4, 6)
_ERODED_BLOCKS_MAX = 10

_MARATHON_REQUESTS = 70_000  # Some are refused, and then may not be counted.
_MARATHON_WAVE_SIZE = 7  # No power of two is a multiple, so a count wraps inside a wave.
_MARATHON_PROMPTS = 40


def marathon(choose: Choose, moves: Moves[Any]) -> Iterator[Op]:
    """Serve more short requests than 16 bits can count."""
    length = moves.run.config.block_size + 1
    prompts = [moves.palette.fresh_prompt(choose, length) for _ in range(_MARATHON_PROMPTS)]
    for _ in range(_MARATHON_REQUESTS // _MARATHON_WAVE_SIZE):
        wave = [pick(choose, prompts) for _ in range(_MARATHON_WAVE_SIZE)]
        yield from moves.arrive_together(choose, wave)
        yield from moves.leave(choose, staying=0)
        if moves.is_stuck:
            return


def by_weight(choose: Choose, moves: Moves[Any], count: int) -> Iterator[Op]:
    """Yield so many ops, or fewer if the case cannot go on."""
    for _ in range(count):
        op = moves.draw(choose)
        if op is None:
            return
        yield op


def one_of_each(choose: Choose, moves: Moves[Any], kinds: Sequence[Kind]) -> Iterator[Op]:
    """Yield an op of each kind that is possible, and resume what they have suspended."""
    for kind in (*kinds, Resume):
        if kind in moves.kinds and moves.is_possible(kind):
            yield moves.draw_kind(choose, kind)


def mixed(choose: Choose, moves: Moves[Any]) -> Iterator[Op]:
    """Any ops, each drawn by its weight. A cache that overlaps its steps may get a pipeline."""
    if Commit in moves.kinds and sometimes(choose, _CASES_PER_PIPELINE):
        yield from moves.pipeline(choose)
        if not moves.run.is_over:
            yield from read_back(choose, moves)
        return
    yield from by_weight(choose, moves, pick(choose, _LENGTHS))
    if sometimes(choose, _CASES_PER_READ_BACK) and not moves.run.is_over:
        yield from read_back(choose, moves)


def habits(choose: Choose, moves: Moves[Any]) -> Iterator[Op]:
    """The same few things happen to one request again and again, and it decodes after each."""
    kinds = [_draw_habit(choose, moves) for _ in range(1 + choose(_HABITS_MAX))]
    length = moves.palette.length(choose, blocks=pick(choose, (1, 3)))
    yield from moves.arrive(choose, moves.palette.marked_prompt(choose, length))
    for _ in range(pick(choose, _ROUNDS_OF_HABITS)):
        yield from one_of_each(choose, moves, kinds)
        yield from moves.step_together(choose)
    yield from read_back(choose, moves)


def ladder(choose: Choose, moves: Moves[Any]) -> Iterator[Op]:
    """One thing happens to a request at every length, since some lengths take another path."""
    habit = _draw_habit(choose, moves)
    length = moves.palette.length(choose, blocks=4)
    yield from moves.arrive(choose, moves.palette.marked_prompt(choose, length))
    for _ in range(_RUNGS):
        yield from one_of_each(choose, moves, [habit])
        yield from moves.step_together(choose)
        yield from moves.leave(choose, staying=1)


def _draw_habit(choose: Choose, moves: Moves[Any]) -> Kind:
    kinds = [kind for kind in dict.fromkeys(moves.kinds) if kind not in _NO_HABITS]
    kinds += 2 * [kind for kind in kinds if kind.capability]  # Their code is the least trodden.
    return pick(choose, kinds)


def waves(choose: Choose, moves: Moves[Any]) -> Iterator[Op]:
    """A few prompts come round in batches, so that one evicts what the next one wants."""
    working_set = _working_set(choose, moves)
    for prompt in working_set:
        yield from moves.serve(choose, prompt)
    in_turn = cycle(working_set)
    is_in_order = sometimes(choose)
    for _ in range(pick(choose, _WAVES)):
        size = pick(choose, _WAVE_SIZES)
        if is_in_order:
            wave = list(islice(in_turn, size))
        else:
            wave = [pick(choose, working_set) for _ in range(size)]
        yield from moves.arrive_together(choose, wave)
        yield from by_weight(choose, moves, choose(2))
        if moves.run.is_over or moves.is_stuck:
            return
        yield from moves.leave(choose, staying=0)
    yield from read_back(choose, moves)


def siblings(choose: Choose, moves: Moves[Any]) -> Iterator[Op]:
    """Requests that go on from one that has ended arrive together, and share much that is new."""
    palette = moves.palette
    parent = palette.marked_prompt(choose, palette.length(choose, blocks=2))
    yield from moves.serve(choose, parent)
    for _ in range(pick(choose, _GENERATIONS)):
        if moves.is_stuck:
            return
        shared = parent.followed_by(palette.tokens(choose, palette.length(choose, blocks=2)))
        tails = [palette.tokens(choose, choose(3)) for _ in range(pick(choose, _SIBLINGS))]
        yield from moves.arrive_together(choose, list(map(shared.followed_by, tails)))
        yield from by_weight(choose, moves, choose(2))
        yield from moves.leave(choose, staying=0)
        parent = pick(choose, (parent, shared))


def _working_set(choose: Choose, moves: Moves[Any]) -> list[PromptData]:
    """Return prompts of about as many blocks as the device has, if it is small."""
    config, palette = moves.run.config, moves.palette
    are_single_blocks = sometimes(choose)
    prompts: list[PromptData] = []
    blocks_left = config.num_blocks + pick(choose, (-1, 0, 1))
    while not prompts or (blocks_left > 0 and len(prompts) < _WORKING_SET_MAX):
        if are_single_blocks:
            prompts.append(palette.fresh_prompt(choose, config.block_size + 1))
        else:
            prompts.append(palette.prompt(choose, prompts))
        blocks_left -= len(prompts[-1].tokens) // config.block_size
    return prompts


def erosion(choose: Choose, moves: Moves[Any]) -> Iterator[Op]:
    """A prompt that fills the pool is evicted bit by bit, and asked for at every depth.

    Each group then has its holes in other places, and a hit must avoid them all.
    """
    config, palette = moves.run.config, moves.palette
    length = min(config.num_blocks, _ERODED_BLOCKS_MAX) * config.block_size
    for _ in range(_ROUNDS_OF_EROSION):
        prompt = palette.fresh_prompt(choose, length)
        budget = pick(choose, _CHUNK_BLOCKS) * config.block_size  # A chunk may keep one state.
        yield from moves.serve_in_chunks(choose, prompt, budget)
        for _ in range(_ASKS_PER_ROUND):
            if moves.is_stuck:
                return
            filler = palette.fresh_prompt(choose, 1 + choose(length // 4 + 1))
            yield from moves.serve(choose, filler)
            branch = prompt.spliced(choose(length), length, palette.tokens(choose, 1))
            yield from moves.serve(choose, branch)


def read_back(choose: Choose, moves: Moves[Any]) -> Iterator[Op]:
    """End every request, and ask for what the last ones left: a wrong key shows only on a hit."""
    yield from moves.leave(choose, staying=0)
    if sometimes(choose, _READ_BACKS_PER_CLEAR):  # Then none of it may be there.
        yield from one_of_each(choose, moves, [Clear])
    newest_first = reversed(moves.run.history[-_READ_BACKS:])
    for earlier in islice(cycle(newest_first), _READ_BACKS):
        if moves.is_stuck:
            return
        yield from moves.serve(choose, _branch_of(choose, moves, earlier))


def _branch_of(choose: Choose, moves: Moves[Any], earlier: PromptData) -> PromptData:
    """Return all of an earlier prompt, or its first blocks, and then one more token."""
    length, block_size = len(earlier.tokens), moves.run.config.block_size
    kept = length
    # A hit on all of it would hide the window or the state that is kept at an earlier block.
    if sometimes(choose) and length > block_size:
        kept = block_size * (1 + choose(length // block_size))
    prompt = earlier.spliced(kept, length, moves.palette.tokens(choose, 1))
    # What was filed under no scope by mistake is hit only by a request that has none.
    return replace(prompt, scope=DEFAULT_SCOPE) if sometimes(choose) else prompt
