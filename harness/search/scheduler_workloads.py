"""The orders of ops that press on a scheduler's pool and queue."""

from collections.abc import Iterator

from msgspec.structs import replace

from kvproof.harness.cases.ops import (
    Abort,
    Clear,
    Close,
    Kind,
    Load,
    Op,
    Pause,
    Schedule,
    Sleep,
    Submit,
    Unpause,
)
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.search.choices import Choose, pick
from kvproof.harness.search.scheduler_moves import FILLED_BLOCKS_MAX, RESERVE_TOKENS, SchedulerMoves
from kvproof.harness.search.workloads import by_weight, one_of_each
from kvproof.reference.vocabulary import Config

_CONTESTS = 5
_LATECOMERS = (1, 2, 3)
_REQUESTS_AT_THE_BRIM = 5
_OUTPUTS_AT_THE_BRIM = (1, 4, 16)
_GATECRASHERS = 2
_OUTPUTS_OF_GATECRASHERS = (0, 0, 8, 32)
_DISTURBING = (Abort, Clear, Close, Pause, Sleep)
_DISTURBANCES = 6
_DISTURBED = (1, 2, 3)
_DISTURBED_OUTPUT_MAX = 16


def latecomers(choose: Choose, moves: SchedulerMoves) -> Iterator[Op]:
    """One prompt is on its way to fill the pool, when short ones come that may outrank it."""
    palette, size = moves.palette, moves.palette.block_size
    longest = moves.longest_prompt()
    has_ranks = moves.run.context.rules.priorities

    def ranked(length: int, rank: int) -> PromptData:
        return replace(palette.fresh_prompt(choose, length), priority=rank if has_ranks else 0)

    for _ in range(_CONTESTS):
        long_one = ranked(max(longest + size - choose(3 * size), 1), rank=0)
        yield from moves.arrive_together(choose, [ranked(1, rank=0), long_one])
        ranks = range(1, 1 + pick(choose, _LATECOMERS))
        yield from moves.compete(choose, [ranked(1 + choose(size), rank) for rank in ranks])
        yield from moves.leave(choose, staying=0)
        if moves.is_stuck:
            return


def brim(choose: Choose, moves: SchedulerMoves) -> Iterator[Op]:
    """A request is about as long as some pool, so that it is just taken, or just refused."""
    config, palette, size = moves.run.config, moves.palette, moves.palette.block_size
    for _ in range(_REQUESTS_AT_THE_BRIM):
        blocks = min(pick(choose, config.capacities), FILLED_BLOCKS_MAX)
        length = max(blocks * size + 1 - choose(3 * size + RESERVE_TOKENS), 2)
        output_length = 1 + choose(min(length - 1, pick(choose, _OUTPUTS_AT_THE_BRIM)))
        prompt = palette.fresh_prompt(choose, length - output_length)
        yield moves.submit_of(choose, prompt, output_length)
        yield from by_weight(choose, moves, choose(3))
        yield from moves.leave(choose, staying=0)
        if moves.is_stuck:
            return


def limit_seekers(choose: Choose, moves: SchedulerMoves) -> Iterator[Op]:
    """Bisect for the longest request that it takes. More of about that length follow short ones."""
    config, palette = moves.run.config, moves.palette
    taken, refused = 1, _too_long_for(config)
    while refused - taken > 1 and not moves.is_stuck:
        length = (taken + refused) // 2
        visit = moves.plain_submit(choose, palette.fresh_prompt(choose, length))
        yield visit
        taken, refused = (length, refused) if visit.request in moves.run.live else (taken, length)
        yield from moves.leave(choose, staying=0)
    for _ in range(_REQUESTS_AT_THE_BRIM):
        if moves.is_stuck:
            return
        yield from by_weight(choose, moves, choose(4))
        length = max(taken - pick(choose, (0, 0, 1, choose(config.block_size))), 1)
        yield moves.plain_submit(choose, palette.fresh_prompt(choose, length))
        yield from moves.leave(choose, staying=0)


def gatecrashers(choose: Choose, moves: SchedulerMoves) -> Iterator[Op]:
    """Among plain requests comes one whose prompt, or whose output, no pool could hold."""
    palette, too_long = moves.palette, _too_long_for(moves.run.config)
    for _ in range(_GATECRASHERS):
        yield from by_weight(choose, moves, 1 + choose(4))
        prompt_length = too_long - pick(choose, _OUTPUTS_OF_GATECRASHERS)
        prompt = palette.fresh_prompt(choose, max(prompt_length, 1))
        yield moves.submit_of(choose, prompt, 1 + too_long - len(prompt.tokens))
        yield from by_weight(choose, moves, 1 + choose(4))
        yield from moves.leave(choose, staying=0)
        if moves.is_stuck:
            return


def disturbances(choose: Choose, moves: SchedulerMoves) -> Iterator[Op]:
    """A few requests decode until the pool is short, and one kind of op keeps breaking in."""
    each_round: list[Kind] = [Load, Schedule, Load, Schedule]
    if disturbing := [kind for kind in _DISTURBING if kind in moves.kinds]:
        each_round += [pick(choose, disturbing), Unpause]
    crowd = pick(choose, _DISTURBED)
    for _ in range(_DISTURBANCES):
        for _ in range(crowd - moves.population()):
            yield _long_decode(choose, moves)
        yield from one_of_each(choose, moves, each_round)


def _long_decode(choose: Choose, moves: SchedulerMoves) -> Submit:
    """Return a request that is mostly output, and of which two to four fill the pool."""
    room = moves.tokens_to_fill()
    length = 2 + room // 4 + choose(room // 3 + 1)
    output_length = min(1 + length // 2 + choose(length // 2), _DISTURBED_OUTPUT_MAX)
    prompt = moves.palette.fresh_prompt(choose, max(length - output_length, 1))
    return moves.submit_of(choose, prompt, output_length)


def _too_long_for(config: Config) -> int:
    """Return a length one block past all the pools, or past the most that a workload fills."""
    return (min(sum(config.capacities), FILLED_BLOCKS_MAX) + 1) * config.block_size
