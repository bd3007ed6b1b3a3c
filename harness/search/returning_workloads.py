"""The orders of ops in which a scheduler's prompts come back."""

from collections.abc import Iterator

from msgspec.structs import replace

from kvproof.harness.cases.ops import Clear, Fault, Op, Schedule, Submit
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.search.choices import Choose, pick, sometimes, usually
from kvproof.harness.search.scheduler_moves import RESERVE_TOKENS, SchedulerMoves
from kvproof.harness.search.workloads import by_weight, one_of_each

_VISITS = (6, 10, 16)
_OUTPUT_OF_A_VISIT_MAX = 5
_STEPS_BETWEEN_VISITS_MAX = 3
_RIVALRIES = 8
_RIVAL_OUTPUT = 6
_ROUND_TRIPS = 4
_FILLERS = 3
_CONVERSATIONS = (1, 2, 3)
_TURNS = (3, 5, 8)
_TURNS_PER_LONG_ONE = 6
_RELOADS = 3
_RELOADED_BLOCKS_MAX = 4
_ARRIVALS_IN_A_TURNOVER = 3
_LENGTHS_IN_A_TURNOVER = 8
_ROUNDS_OF_LONERS = 4
_LONERS_MAX = 16
_STEPS_TO_GO_IDLE = 4


def regulars(choose: Choose, moves: SchedulerMoves) -> Iterator[Op]:
    """A few long prompts come back, a little longer, while others are running and evicting them."""
    palette, room = moves.palette, moves.tokens_to_fill()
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
    palette, room = moves.palette, moves.tokens_to_fill()
    for _ in range(_RIVALRIES):
        length = 1 + room // 3 + choose(room // 3 + 1)
        returning = palette.fresh_prompt(choose, length)
        decoding = palette.fresh_prompt(choose, max(room - length - choose(RESERVE_TOKENS), 1))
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
    pool = moves.blocks_to_fill()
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
    # A flag may bear on later turns, which only this workload has. So it is not held to the menu.
    flags = tuple(flag for flag in moves.run.rules.request_flags if sometimes(choose))

    def turn_of(prompt: PromptData) -> Submit:
        return replace(moves.submit_of(choose, prompt, 1 + choose(4)), flags=flags)

    next_turns = [turn_of(prompt) for prompt in openings]
    for _ in range(pick(choose, _TURNS)):
        turn = next_turns.pop(choose(len(next_turns)))
        yield turn
        yield from by_weight(choose, moves, choose(3))
        if usually(choose, 4):
            yield from moves.leave(choose, staying=0)
        if moves.is_stuck:
            return
        so_far = moves.run.submitted[turn.request].with_its_answer()
        added = palette.length(choose, blocks=1)
        if sometimes(choose, _TURNS_PER_LONG_ONE):
            added = 1 + choose(max(moves.tokens_to_fill() - len(so_far.tokens), 1))
        next_turns.append(turn_of(so_far.followed_by(palette.tokens(choose, added))))


def reloads(choose: Choose, moves: SchedulerMoves) -> Iterator[Op]:
    """A request ends, the device is emptied, and prompts that share some of it come from below."""
    if not moves.can_clear_only_the_device():
        yield from round_trips(choose, moves)
        return
    config, palette = moves.run.config, moves.palette
    last_tier_blocks = config.disk_blocks or config.host_blocks
    blocks = min(last_tier_blocks, _RELOADED_BLOCKS_MAX)
    for _ in range(_RELOADS):
        prompt = palette.fresh_prompt(choose, _length_near_an_edge(choose, moves, blocks))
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


def _length_near_an_edge(choose: Choose, moves: SchedulerMoves, blocks: int) -> int:
    """Half of the lengths end just with a block, since a whole hit then leaves nothing to run."""
    if sometimes(choose):
        return (1 + choose(blocks)) * moves.palette.block_size
    return moves.palette.length(choose, blocks)


def _variation_of(choose: Choose, moves: SchedulerMoves, prompt: PromptData) -> PromptData:
    """Return all of it or its start, with no tail, a short one, or one that may fill the pool."""
    length, size = len(prompt.tokens), moves.palette.block_size
    kept = pick(choose, (length, length, 1 + choose(length)))
    room_left = max(moves.longest_prompt() - kept, 1)
    tail = pick(choose, (0, 0, 1 + choose(2 * size), choose(room_left)))
    return prompt.spliced(kept, length, moves.palette.tokens(choose, tail))


def turnover(choose: Choose, moves: SchedulerMoves) -> Iterator[Op]:
    """More short prompts pass than the smallest pool has blocks, and the latest come back."""
    config, palette = moves.run.config, moves.palette
    shortest = 1 + max(config.block_size, *(group.window for group in config.groups))
    returning: list[PromptData] = []
    for _ in range(moves.blocks_to_fill() // 2):
        length = shortest + choose(_LENGTHS_IN_A_TURNOVER)
        prompts = [palette.fresh_prompt(choose, length) for _ in range(_ARRIVALS_IN_A_TURNOVER)]
        yield from moves.arrive_together(choose, prompts + returning)
        yield from moves.leave(choose, staying=choose(2))
        if moves.is_stuck:
            return
        returning = [pick(choose, prompts).followed_by(palette.tokens(choose, 1))]


def loners(choose: Choose, moves: SchedulerMoves) -> Iterator[Op]:
    """Each request finds the engine idle, and so is owed the most that the rules promise."""
    config = moves.run.config
    if config.host_blocks:  # More pass than both tiers hold.
        tiers_tokens = (config.num_blocks + config.host_blocks) * config.block_size
        yield from _come_and_return(choose, moves, tokens_min=3 * tiers_tokens // 2)
        return
    for _ in range(_ROUNDS_OF_LONERS):
        yield from _come_and_return(choose, moves, tokens_min=1)
        if moves.is_stuck or not moves.run.is_enabled(Clear):
            return
        yield Clear()  # More is owed until the pool has been full again.


def _come_and_return(choose: Choose, moves: SchedulerMoves, tokens_min: int) -> Iterator[Op]:
    """Serve new prompts of so many tokens in all, and then ask for each again, the latest first."""
    served: list[PromptData] = []
    tokens = 0
    while tokens < tokens_min and len(served) < _LONERS_MAX and not moves.is_stuck:
        prompt = moves.palette.fresh_prompt(choose, 1 + choose(max(moves.longest_prompt(), 1)))
        visit = moves.submit_of(choose, prompt, 1 + choose(3))
        yield from _alone(choose, moves, visit)
        answered = moves.run.submitted[visit.request].with_its_answer()
        served.append(pick(choose, (prompt, answered.followed_by((1,)))))
        tokens += len(prompt.tokens)
    for prompt in reversed(served):
        yield from _alone(choose, moves, moves.plain_submit(choose, prompt))


def _alone(choose: Choose, moves: SchedulerMoves, visit: Submit) -> Iterator[Op]:
    yield visit
    yield from moves.leave(choose, staying=0)
    yield Schedule(_STEPS_TO_GO_IDLE)
