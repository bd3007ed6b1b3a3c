"""Draw the ops of the Scheduler contract."""

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from kvproof.harness.cases import ops
from kvproof.harness.cases.ops import Kind, Op
from kvproof.harness.cases.prompts import PromptData, Tokens
from kvproof.harness.execution.scheduler_run import SchedulerRun
from kvproof.harness.search.choices import Choose, amount, pick, sometimes, tailed, usually
from kvproof.harness.search.moves import Move, Moves
from kvproof.reference.target import Rules
from kvproof.reference.vocabulary import Config

FILLED_BLOCKS_MAX = 48  # A small case does not try to fill a larger pool.
RESERVE_TOKENS = 8  # Besides a block or two, an engine may keep a few tokens in reserve.

_USUAL_OUTPUT_MAX = 12
_LAGGING_STEPS_MAX = 2
_SLACK_STEPS = 32  # The end of a case waits for whatever is left, and judges it.


def _has_a_disk(config: Config, rules: Rules) -> bool:
    """Only the storage under an engine's own loop has fault points."""
    return bool(rules.fault_points and config.disk_blocks)


class SchedulerMoves(Moves[SchedulerRun]):
    """Submits a few requests, and lets steps, aborts and loads fall between each other."""

    def population(self) -> int:
        """Count those that wait too."""
        return len(self.run.live)

    def blocks_to_fill(self) -> int:
        """Return how many fill the smallest pool."""
        return min(*self.run.config.capacities, FILLED_BLOCKS_MAX)

    def tokens_to_fill(self) -> int:
        """Return the same in tokens."""
        return self.blocks_to_fill() * self.palette.block_size

    def longest_prompt(self) -> int:
        """Return the longest that the engine must take, and that a small case can afford."""
        affordable = FILLED_BLOCKS_MAX * self.palette.block_size
        return min(self.run.context.room.longest_prompt(), affordable)

    def arrive(self, choose: Choose, prompt: PromptData) -> Iterator[Op]:
        """Submit it, and mostly let it start."""
        yield self.submit_of(choose, prompt, self._output_length(choose, usual=2))
        if not sometimes(choose, 4):
            yield self._one_step(choose)

    def leave(self, choose: Choose, staying: int) -> Iterator[Op]:
        """Run ever more steps until enough have ended. In a crowd, some may be aborted."""
        surplus = self.population() - staying
        if surplus > 1 and ops.Abort in self.kinds:
            for _ in range(choose(surplus)):
                if self.population() > staying:  # An abort ends all of a request's samples.
                    yield self._abort(choose)
        if self.is_possible(ops.Unpause):
            yield ops.Unpause()
        before, steps = self.population(), 1
        latest_length = len(self.run.history[-1].tokens) if self.run.history else 0
        while self.population() > staying:
            if steps > _SLACK_STEPS + latest_length:
                self.is_stuck = self.population() == before
                return
            for name in self.run.candidates(ops.Load):
                yield ops.Load(name, fails=sometimes(choose, 8))
            lags = steps <= _LAGGING_STEPS_MAX and self._lags(choose)
            yield ops.Schedule(steps, accepted=choose(3), lags=lags)
            steps *= 2

    def arrive_together(self, choose: Choose, prompts: Sequence[PromptData]) -> Iterator[Op]:
        """Queue them all before the next step."""
        for prompt in prompts:
            yield self.submit_of(choose, prompt, self._output_length(choose, usual=2))
        yield self._one_step(choose)

    def gather(self, choose: Choose, prompts: Iterator[PromptData]) -> Iterator[Op]:
        """Let the first one start, and queue the rest. Long outputs keep many running at once."""
        output_length = pick(choose, (2, 4, 8, 1 + self.shape.crowd // 8))
        for number, prompt in enumerate(prompts):
            yield self.submit_of(choose, prompt, output_length + choose(2))
            if number == 0:
                yield ops.Schedule()

    def step_together(self, choose: Choose) -> Iterator[Op]:
        """The scheduler forms its own batches."""
        yield ops.Schedule(amount(choose, 4))

    def compete(self, choose: Choose, prompts: Sequence[PromptData]) -> Iterator[Op]:
        """Run these beside the live ones until any is preempted, and then abort them if it can.

        The loser then finds all that it left, which the winners would soon have evicted.
        """
        earlier, preemptions = set(self.run.live), self.run.reached["preemptions"]
        earlier_names = set(self.run.candidates(ops.Abort))
        for prompt in prompts:
            output = self.palette.tokens(choose, 1 + choose(_USUAL_OUTPUT_MAX))
            yield ops.Submit(self.new_name(self.run.submitted), prompt, output)
        for _ in range(_USUAL_OUTPUT_MAX):
            if self.run.reached["preemptions"] > preemptions or earlier.isdisjoint(self.run.live):
                break
            yield ops.Schedule(accepted=choose(3))
        if self.run.is_enabled(ops.Abort):
            rivals = [name for name in self.run.candidates(ops.Abort) if name not in earlier_names]
            yield from map(ops.Abort, rivals)

    def _submit(self, choose: Choose) -> Op:
        palette = self.palette
        prompt = palette.prompt(choose, self.run.history)
        if sometimes(choose, 3):  # Long enough to be cut into several chunks.
            prompt = prompt.followed_by(palette.tokens(choose, amount(choose, 12, most=64)))
        usual = min(2 * palette.block_size + 2, _USUAL_OUTPUT_MAX)
        return self.submit_of(choose, prompt, self._output_length(choose, usual))

    def _output_length(self, choose: Choose, usual: int) -> int:
        return amount(choose, usual, self.shape.output, most=64)

    def submit_of(self, choose: Choose, prompt: PromptData, output_length: int) -> ops.Submit:
        """Return the op that queues this prompt, with the features that the case draws."""
        output = self.palette.tokens(choose, output_length)
        external = 0
        if ops.Load in self.kinds and sometimes(choose):
            # The whole prompt is what a prefill server sends, so it gets a larger share.
            external = min(choose(len(prompt.tokens) * 3 // 2 + 1), len(prompt.tokens))
        name = self.new_name(self.run.submitted)
        flags = tuple(flag for flag in self.menu.flags if sometimes(choose))
        stops, samples = sometimes(choose), self._samples(choose, output)
        return ops.Submit(name, prompt, output, stops, external, flags, samples)

    def _samples(self, choose: Choose, first: Tokens) -> tuple[Tokens, ...]:
        """Further answers may be the same as the first, or another that is no longer."""
        if not self.menu.uses_samples or sometimes(choose):
            return ()
        others = [self.palette.tokens(choose, 1 + choose(len(first))) for _ in range(2)]
        sample_count = 1 + tailed(choose, 2, most=8)
        return tuple(pick(choose, (first, *others)) for _ in range(sample_count))

    def plain_submit(self, choose: Choose, prompt: PromptData) -> ops.Submit:
        """Return the op that queues this prompt for one token, with no feature."""
        return ops.Submit(self.new_name(self.run.submitted), prompt, self.palette.tokens(choose, 1))

    def _one_step(self, choose: Choose) -> Op:
        accepted, in_flight = choose(3), sometimes(choose)
        return ops.Schedule(accepted=accepted, in_flight=in_flight, lags=self._lags(choose))

    def _lags(self, choose: Choose) -> bool:
        """In a case that ends copies one by one, most are left in flight."""
        return ops.Deliver in self.kinds and usually(choose, 4)

    def _schedule(self, choose: Choose) -> Op:
        return ops.Schedule(
            steps=pick(choose, (1, 1, 2, 4)) * amount(choose, 1, self.shape.output // 4),
            accepted=tailed(choose, 3),
            in_flight=ops.Abort in self.kinds and sometimes(choose),
            lags=self._lags(choose),
        )

    def _abort(self, choose: Choose) -> Op:
        return ops.Abort(self.request_for(choose, ops.Abort))

    def _clear(self, choose: Choose) -> Op:
        if self._keeps_host(choose):
            return ops.Clear(preempt=sometimes(choose), keeps_host=True)
        return ops.Clear(new_weights=sometimes(choose), preempt=sometimes(choose))

    def _keeps_host(self, choose: Choose) -> bool:
        """What is then asked for again must come from the host."""
        return self.can_clear_only_the_device() and usually(choose, 3)

    def can_clear_only_the_device(self) -> bool:
        """Say whether there is a lower tier, and a clear that spares it."""
        return self.run.config.host_blocks > 0 and "clear_device" in self.run.door.has

    def _sleep(self, choose: Choose) -> Op:
        keeps_requests = usually(choose, 3)
        if sometimes(choose):
            return ops.Sleep(keeps_requests, keeps_host=True)
        return ops.Sleep(keeps_requests, new_weights=sometimes(choose))

    def _pause(self, choose: Choose) -> Op:
        return ops.Pause(keeps_requests=usually(choose, 3))

    def _unpause(self, choose: Choose) -> Op:
        return ops.Unpause()

    def _deliver(self, choose: Choose) -> Op:
        return ops.Deliver(tailed(choose, 3))

    def _load(self, choose: Choose) -> Op:
        return ops.Load(self.request_for(choose, ops.Load), fails=sometimes(choose, 3))

    def _close(self, choose: Choose) -> Op:
        return ops.Close()

    def _fault(self, choose: Choose) -> Op:
        point = pick(choose, self.run.rules.fault_points)
        return ops.Fault(point, after=tailed(choose, 3), lasting=sometimes(choose, 4))

    def _has_room_to_submit(self) -> bool:
        return len(self.run.live) <= self.live_max

    def _has_work(self) -> bool:
        return bool(self.run.live)

    table: ClassVar[Mapping[Kind, Move]] = {
        ops.Submit: Move(_submit, weight=8, is_wanted=_has_room_to_submit),
        ops.Schedule: Move(_schedule, weight=10, is_wanted=_has_work),
        ops.Abort: Move(_abort, weight=2, chance_in_four=2, capability="abort"),
        ops.Clear: Move(_clear, weight=1, chance_in_four=2, capability="clear"),
        ops.Load: Move(_load, weight=6, chance_in_four=3),
        ops.Deliver: Move(_deliver, weight=3, chance_in_four=3),
        ops.Pause: Move(_pause, weight=1, chance_in_four=1),
        ops.Unpause: Move(_unpause, weight=4),
        ops.Sleep: Move(_sleep, weight=1, chance_in_four=1),
        ops.Close: Move(_close, weight=1, chance_in_four=2),
        ops.Fault: Move(_fault, weight=2, chance_in_four=2, suits_case=_has_a_disk),
    }
