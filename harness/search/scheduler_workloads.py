"""The orders of ops that only a scheduler gets, since they lean on its queue and its outputs."""

from collections.abc import Iterator

from msgspec.structs import replace

from kvproof.harness.cases.ops import (
    Abort,
    Clear,
    Close,
    Fault,
    Load,
    Op,
    Pause,
    Schedule,
    Sleep,
    Unpause,
)
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.search.choices import Choose, pick, sometimes, usually
from kvproof.harness.search.scheduler_moves import SchedulerMoves
from kvproof.harness.search.workloads import by_weight, one_of_each
from kvproof.reference.vocabulary import Config

_CONTESTS = 5
_LATECOMERS = (1, 2, 3)
_FILLED_BLOCKS_MAX = 48
_REQUESTS_AT_THE_BRIM = 5
_MARGIN_TOKENS = 8  # Besides a block or two, an engine may keep a few tokens in reserve.
_OUTPUTS_AT_THE_BRIM = (1, 4, 16)
_GATECRASHERS = 2
_OUTPUTS_OF_GATECRASHERS = (0, 0, 8, 32)
_VISITS = (6, 10, 16)
_OUTPUT_OF_A_VISIT_MAX = 5
_STEPS_BETWEEN_VISITS_MAX = 3
_RIVALRIES = 8
_RIVAL_OUTPUT = 6
_ROUND_TRIPS = 4
_FILLERS = 3
_CONVERSATIONS = (1, 2, 3)
_TURNS = (3, 5, 8)
_RELOADS = 3
_RELOADED_BLOCKS_MAX = 4
_DISTURBING = (Abort, Clear, Close, Pause, Sleep)
_DISTURBANCES = 6
_DISTURBED = (1, 2, 3)
_DISTURBED_OUTPUT_MAX = 16
_ARRIVALS_IN_A_TURNOVER = 3


def latecomers(choose: Choose, moves: SchedulerMoves) -> Iterator[Op]:
    """One prompt is on its way to fill the pool, when short ones come that may outrank it."""
    palette, size = moves.palette, moves.palette.block_size
    longest = min(moves.run.context.room.longest_prompt(), _FILLED_BLOCKS_MAX * size)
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
        blocks = min(pick(choose, config.capacities), _FILLED_BLOCKS_MAX)
        length = max(blocks * size + 1 - choose(3 * size + _MARGIN_TOKENS), 2)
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


def regulars(choose: Choose, moves: SchedulerMoves) -> Iterator[Op]:
    """A few long prompts come back, a little longer, while others are running and evicting them."""
    config, palette = moves.run.config, moves.palette
    room = min(*config.capacities, _FILLED_BLOCKS_MAX) * config.block_size
    known: list[PromptData] = []
    for _ in range(pick(choose, _VISITS)):
        is_new = len(known) < 2 or sometimes(choose, 4)
        if is_new:
            prompt = palette.fresh_prompt(choose, 1 + room // 4 + choose(room // 2))
        else:
            prompt = pick(choose, known).followed_by(palette.tokens(choose, choose(room // 4 + 1)))
        visit = moves.submit_of(choose, prompt, 1 + choose(_OUTPUT_OF_A_VISIT_MAX))
        yield visit
        if is_new:
            answered = moves.run.submitted[visit.request].with_its_answer()
            known.append(pick(choose, (prompt, answered)))
        for _ in range(choose(_STEPS_BETWEEN_VISITS_MAX)):
            yield from moves.step_together(choose)
        yield from moves.leave(choose, staying=moves.live_max - 1)
        if moves.is_stuck:
            return


def rivals(choose: Choose, moves: SchedulerMoves) -> Iterator[Op]:
    """Two prompts just fill a pool. One decodes while the other comes back, and waits for room."""
    config, palette = moves.run.config, moves.palette
    room = min(*config.capacities, _FILLED_BLOCKS_MAX) * config.block_size
    for _ in range(_RIVALRIES):
        length = 1 + room // 3 + choose(room // 3 + 1)
        returning = palette.fresh_prompt(choose, length)
        decoding = palette.fresh_prompt(choose, max(room - length - choose(_MARGIN_TOKENS), 1))
        first_visit = moves.plain_submit(choose, returning)
        rival = moves.submit_of(choose, decoding, _RIVAL_OUTPUT + choose(_RIVAL_OUTPUT))
        yield from pick(choose, ((first_visit, rival), (rival, first_visit)))
        yield moves.plain_submit(choose, returning.followed_by(palette.tokens(choose, 1)))
        yield from moves.leave(choose, staying=0)
        if moves.is_stuck:
            return


def round_trips(choose: Choose, moves: SchedulerMoves) -> Iterator[Op]:
    """A request ends near a block's edge and is just pushed off the device. Then it goes on."""
    config, palette, size = moves.run.config, moves.palette, moves.palette.block_size
    pool = min(*config.capacities, _FILLED_BLOCKS_MAX)
    for _ in range(_ROUND_TRIPS):
        blocks = 1 + choose(max(min(config.host_blocks, pool // 3), 1))
        length = max(blocks * size - choose(2), 2)
        output_length = 1 + choose(min(length - 1, _OUTPUT_OF_A_VISIT_MAX))
        prompt = palette.fresh_prompt(choose, length - output_length)
        visit = moves.submit_of(choose, prompt, output_length)
        yield visit
        yield from moves.leave(choose, staying=0)
        pushing_blocks = pool - choose(blocks)  # Any more might push it off the host too.
        for part in range(_FILLERS):
            filler_blocks = max((pushing_blocks + part) // _FILLERS, 1)
            yield moves.plain_submit(choose, palette.fresh_prompt(choose, filler_blocks * size))
            yield from moves.leave(choose, staying=0)
        if moves.is_stuck:
            return
        so_far = moves.run.submitted[visit.request].with_its_answer()
        yield moves.plain_submit(choose, so_far.followed_by(palette.tokens(choose, 2)))
        yield from moves.leave(choose, staying=0)


def conversations(choose: Choose, moves: SchedulerMoves) -> Iterator[Op]:
    """Each prompt is an earlier one, all of its answer and a little more, with the same flags."""
    palette = moves.palette
    openings = [palette.prompt(choose, ()) for _ in range(pick(choose, _CONVERSATIONS))]
    next_turns = [moves.submit_of(choose, prompt, 1 + choose(4)) for prompt in openings]
    for _ in range(pick(choose, _TURNS)):
        turn = next_turns.pop(choose(len(next_turns)))
        yield turn
        yield from by_weight(choose, moves, choose(3))
        if usually(choose, 4):
            yield from moves.leave(choose, staying=0)
        if moves.is_stuck:
            return
        so_far = moves.run.submitted[turn.request].with_its_answer()
        prompt = so_far.followed_by(palette.tokens(choose, palette.length(choose, blocks=1)))
        next_turns.append(replace(moves.submit_of(choose, prompt, 1 + choose(4)), flags=turn.flags))


def reloads(choose: Choose, moves: SchedulerMoves) -> Iterator[Op]:
    """A request ends, the device is emptied, and prompts that share some of it come from below."""
    if not moves.can_clear_only_the_device():
        yield from round_trips(choose, moves)
        return
    config, palette = moves.run.config, moves.palette
    blocks = min(config.host_blocks, _RELOADED_BLOCKS_MAX)
    for _ in range(_RELOADS):
        prompt = palette.fresh_prompt(choose, palette.length(choose, blocks))
        visit = moves.submit_of(choose, prompt, 1 + choose(_OUTPUT_OF_A_VISIT_MAX))
        yield visit
        yield from moves.leave(choose, staying=0)
        yield Schedule(2)  # Its last stores end.
        yield Clear(keeps_host=True)
        yield from one_of_each(choose, moves, [Fault, Fault])
        so_far = moves.run.submitted[visit.request].with_its_answer()
        for _ in range(pick(choose, (1, 1, 2))):
            returning = _variation_of(choose, moves, pick(choose, (prompt, so_far)))
            yield moves.submit_of(choose, returning, 1 + choose(_OUTPUT_OF_A_VISIT_MAX))
        yield from by_weight(choose, moves, choose(3))
        yield from moves.leave(choose, staying=0)
        if moves.is_stuck:
            return


def _variation_of(choose: Choose, moves: SchedulerMoves, prompt: PromptData) -> PromptData:
    """Return all of it or its start, with no tail, a short one, or one that may fill the pool."""
    length, size = len(prompt.tokens), moves.palette.block_size
    kept = pick(choose, (length, length, 1 + choose(length)))
    longest = min(moves.run.context.room.longest_prompt(), _FILLED_BLOCKS_MAX * size)
    tail = pick(choose, (0, 1 + choose(2 * size), choose(max(longest - kept, 1))))
    return prompt.spliced(kept, length, moves.palette.tokens(choose, tail))


def disturbances(choose: Choose, moves: SchedulerMoves) -> Iterator[Op]:
    """A few requests decode until the pool is short, and one kind of op keeps breaking in."""
    config, palette = moves.run.config, moves.palette
    kinds = [kind for kind in _DISTURBING if kind in moves.kinds]
    habit = [pick(choose, kinds)] if kinds else []
    crowd = pick(choose, _DISTURBED)
    room = min(*config.capacities, _FILLED_BLOCKS_MAX) * config.block_size
    for _ in range(_DISTURBANCES):
        for _ in range(crowd - moves.population()):
            length = 2 + room // 4 + choose(room // 3 + 1)
            output_length = min(1 + length // 2 + choose(length // 2), _DISTURBED_OUTPUT_MAX)
            prompt = palette.fresh_prompt(choose, max(length - output_length, 1))
            yield moves.submit_of(choose, prompt, output_length)
        yield from one_of_each(choose, moves, [Load, Schedule, Load, Schedule, *habit, Unpause])


def turnover(choose: Choose, moves: SchedulerMoves) -> Iterator[Op]:
    """More short prompts pass than the smallest pool has blocks, and the latest come back."""
    config, palette = moves.run.config, moves.palette
    widest_window = max(group.window for group in config.groups)
    prompts: list[PromptData] = []
    for _ in range(min(*config.capacities, _FILLED_BLOCKS_MAX) // 2):
        returning = (
            [pick(choose, prompts).followed_by(palette.tokens(choose, 1))] if prompts else []
        )
        length = max(config.block_size, widest_window) + 1 + choose(_MARGIN_TOKENS)
        prompts = [palette.fresh_prompt(choose, length) for _ in range(_ARRIVALS_IN_A_TURNOVER)]
        yield from moves.arrive_together(choose, prompts + returning)
        yield from moves.leave(choose, staying=choose(2))
        if moves.is_stuck:
            return


def _too_long_for(config: Config) -> int:
    """Return a length one block past all the pools, or past the most that a workload fills."""
    return (min(sum(config.capacities), _FILLED_BLOCKS_MAX) + 1) * config.block_size
