"""Draw the ops of the Cache contract."""

from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from typing import ClassVar

from kvproof.harness.cases import ops
from kvproof.harness.cases.ops import Kind, Op
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.execution.cache_run import CacheRun
from kvproof.harness.search.choices import Choose, amount, pick, sometimes, tailed, usually
from kvproof.harness.search.moves import Move, Moves
from kvproof.harness.search.shapes import SMALL
from kvproof.harness.search.workloads import by_weight
from kvproof.reference.lifecycle import blocks_needed
from kvproof.reference.target import Rules
from kvproof.reference.vocabulary import Config

_OPS_BEFORE_SHUTDOWN = 10
_USUAL_DECODES_MAX = 8
_CHUNKS_MAX = 40
_STEPS_IN_FLIGHT_MAX = 3
_PIPELINED_STEPS = (1, 2, 4, 8)
_STEPS_TO_GATHER = (1, 1, 4, 24)  # Each step looks at every live request, so a crowd gets few.


def _has_lower_tier(config: Config, rules: Rules) -> bool:
    return config.host_blocks > 0 or config.disk_blocks > 0


def _has_disk(config: Config, rules: Rules) -> bool:
    return config.disk_blocks > 0


def _has_fault_points(config: Config, rules: Rules) -> bool:
    return bool(rules.fault_points)


class CacheMoves(Moves[CacheRun]):
    """Keeps a few requests live, and takes them through every turn that the cache offers."""

    def population(self) -> int:
        """Count those that are suspended too."""
        return len(self.run.live)

    def arrive(self, choose: Choose, prompt: PromptData) -> Iterator[Op]:
        """Compute the whole prompt, and sometimes go on, which reads what was published."""
        yield from self._arrive(choose, prompt, self._budget(choose))

    def serve_in_chunks(self, choose: Choose, prompt: PromptData, budget: int) -> Iterator[Op]:
        """A cache that cannot take chunks gets the prompt whole."""
        staying = self.population()
        yield from self._arrive(choose, prompt, budget if self.run.rules.chunked_prefill else None)
        yield from self.leave(choose, staying)

    def leave(self, choose: Choose, staying: int) -> Iterator[Op]:
        """Mostly the newest go, so that some requests grow old."""
        yield from self._close_the_step()
        names = list(self.run.live)
        if sometimes(choose, 4):
            names.reverse()
        yield from map(ops.Release, reversed(names[staying:]))

    def arrive_together(self, choose: Choose, prompts: Sequence[PromptData]) -> Iterator[Op]:
        """Admit them in one batch."""
        for prompt in prompts:
            yield ops.Admit(self._new_name(), prompt, batched=True)
        yield from self._close_the_step()

    def gather(self, choose: Choose, prompts: Iterator[PromptData]) -> Iterator[Op]:
        """Admit them in a few large batches, or fork them."""
        batch_size = max(self.shape.crowd // pick(choose, _STEPS_TO_GATHER), 1)
        forks = self.shape.sharers and ops.Fork in self.kinds and sometimes(choose)
        for number, prompt in enumerate(prompts):
            if forks and self.run.is_enabled(ops.Fork):
                yield self._fork(choose)
            else:
                yield ops.Admit(self._new_name(), prompt, batched=number % batch_size > 0)
        yield from self._close_the_step()

    def step_together(self, choose: Choose) -> Iterator[Op]:
        """Decode a token of every request, in one batch."""
        for name in self.run.candidates(ops.Extend):
            yield ops.Extend(name, self.palette.tokens(choose, 1), batched=True)
        yield from self._close_the_step()

    def pipeline(self, choose: Choose) -> Iterator[Op]:
        """Any op may come between a plan and its launch. The last plan may be given up."""
        budget = None
        if self.run.rules.chunked_prefill and usually(choose, 3):
            budget = amount(choose, 2 * self.palette.block_size)
        for _ in range(1 + choose(2)):
            prompt = self.palette.prompt(choose, self.run.history)
            yield ops.Admit(self._new_name(), prompt, budget, batched=True)
        for _ in range(pick(choose, _PIPELINED_STEPS)):
            if self.is_possible(ops.Launch):
                yield ops.Launch()
            for name in self.run.candidates(ops.Extend):
                yield ops.Extend(name, self.palette.tokens(choose, 1), budget, batched=True)
            staying_in_flight = choose(_STEPS_IN_FLIGHT_MAX)
            for _ in range(self.run.steps_in_flight - staying_in_flight):
                yield ops.Commit()
            yield from by_weight(choose, self, choose(2))
        if sometimes(choose):
            yield from map(ops.Release, self.run.candidates(ops.Release))

    def _arrive(self, choose: Choose, prompt: PromptData, budget: int | None) -> Iterator[Op]:
        name, length = self._new_name(), len(prompt.tokens)
        if budget:
            budget = max(budget, length // _CHUNKS_MAX)
        yield ops.Admit(name, prompt, budget)
        request = self.run.live.get(name)
        if request and budget and request.end < length:
            chunks = blocks_needed(length - request.end, budget)
            yield ops.Extend(name, self.palette.tokens(choose, chunks), budget)
        if request and (self.shape.output or sometimes(choose, 3)):
            yield ops.Extend(name, self.palette.tokens(choose, self._decodes(choose)))

    def _close_the_step(self) -> Iterator[Op]:
        """A large case that overlaps its steps leaves this one in flight, and ends the one before.

        A small one has its pipelines, and here needs requests that are free to fork or move.
        """
        if not self.run.is_enabled(ops.Step):
            return
        if ops.Launch not in self.kinds or self.shape == SMALL:
            yield ops.Step()
            return
        yield ops.Launch()
        if self.run.steps_in_flight > 1:
            yield ops.Commit()

    def _admit(self, choose: Choose) -> Op:
        prompt = self.palette.prompt(choose, self.run.history)
        return ops.Admit(self._new_name(), prompt, self._budget(choose), self._is_batched(choose))

    def _release(self, choose: Choose) -> Op:
        return ops.Release(self.request_for(choose, ops.Release))

    def _extend(self, choose: Choose) -> Op:
        request = self.request_for(choose, ops.Extend)
        tokens = self.palette.tokens(choose, self._decodes(choose) if sometimes(choose) else 1)
        return ops.Extend(request, tokens, self._budget(choose), self._is_batched(choose))

    def _step(self, choose: Choose) -> Op:
        return ops.Step()

    def _launch(self, choose: Choose) -> Op:
        return ops.Launch()

    def _commit(self, choose: Choose) -> Op:
        return ops.Commit()

    def _speculate(self, choose: Choose) -> Op:
        request = self.request_for(choose, ops.Speculate)
        drafts = self.palette.tokens(choose, amount(choose, 3, self.shape.drafts, most=32))
        token = pick(choose, self.palette.alphabet)
        # What was drafted and rejected makes a good prompt later, with one token to compute.
        so_far = self.run.live[request].as_prompt()
        self.run.history.append(so_far.followed_by((token, *drafts, token)))
        accepted = choose(len(drafts) + 1)
        return ops.Speculate(request, token, drafts, accepted, self._is_batched(choose))

    def _preempt(self, choose: Choose) -> Op:
        return ops.Preempt(self.request_for(choose, ops.Preempt))

    def _fork(self, choose: Choose) -> Op:
        return ops.Fork(self.request_for(choose, ops.Fork), self._new_name())

    def _clear(self, choose: Choose) -> Op:
        return ops.Clear(new_weights=sometimes(choose))

    def _suspend(self, choose: Choose) -> Op:
        return ops.Suspend(self.request_for(choose, ops.Suspend))

    def _resume(self, choose: Choose) -> Op:
        return ops.Resume(self.request_for(choose, ops.Resume))

    def _fault(self, choose: Choose) -> Op:
        point = pick(choose, self.run.rules.fault_points)
        return ops.Fault(
            point, after=tailed(choose, 4 + self.shape.life), lasting=sometimes(choose, 4)
        )

    def _deliver(self, choose: Choose) -> Op:
        return ops.Deliver(index=tailed(choose, 4))

    def _damage(self, choose: Choose) -> Op:
        return ops.Damage("truncate" if sometimes(choose) else "corrupt")

    def _shut_down(self, choose: Choose) -> Op:
        return ops.Shutdown()

    def _budget(self, choose: Choose) -> int | None:
        if self.menu.uses_chunks and sometimes(choose):
            size = self.palette.block_size
            return amount(choose, 2 * size, self.shape.prompt_length(size) // 2)
        return None

    def _decodes(self, choose: Choose) -> int:
        usual = min(1 + self.palette.block_size, _USUAL_DECODES_MAX)
        return amount(choose, usual, self.shape.output, most=64)

    def _new_name(self) -> str:
        return self.new_name(self.run.live, may_reuse=self.menu.reuses_names)

    def _is_batched(self, choose: Choose) -> bool:
        if ops.Launch in self.kinds:  # Any op that is not batched ends all the steps in flight.
            return usually(choose, 8)
        return ops.Step in self.kinds and sometimes(choose)

    def _has_room_to_launch(self) -> bool:
        return self.run.steps_in_flight < _STEPS_IN_FLIGHT_MAX

    def _has_room_to_admit(self) -> bool:
        return len(self.run.live) < self.live_max

    def _has_room_to_fork(self) -> bool:
        return len(self.run.live) <= self.live_max

    def _may_shut_down(self) -> bool:
        """It would waste what a large case has built, and every case ends with one anyway."""
        return self.drawn > _OPS_BEFORE_SHUTDOWN and self.shape == SMALL

    table: ClassVar[Mapping[Kind, Move]] = {
        ops.Admit: Move(_admit, weight=10, is_wanted=_has_room_to_admit),
        ops.Release: Move(_release, weight=8),
        ops.Extend: Move(_extend, weight=6, chance_in_four=3),
        ops.Step: Move(_step, weight=2, chance_in_four=2),
        ops.Launch: Move(_launch, weight=16, chance_in_four=1, is_wanted=_has_room_to_launch),
        ops.Commit: Move(_commit, weight=4),
        ops.Speculate: Move(_speculate, weight=4, chance_in_four=2, is_needed=attrgetter("drafts")),
        ops.Preempt: Move(_preempt, weight=2, chance_in_four=2),
        ops.Fork: Move(
            _fork,
            weight=2,
            chance_in_four=2,
            is_wanted=_has_room_to_fork,
            is_needed=attrgetter("sharers"),
        ),
        ops.Clear: Move(_clear, weight=2, chance_in_four=2),
        ops.Suspend: Move(_suspend, weight=3, chance_in_four=3, suits_case=_has_lower_tier),
        ops.Resume: Move(_resume, weight=4),
        ops.Fault: Move(_fault, weight=1, chance_in_four=1, suits_case=_has_fault_points),
        ops.Deliver: Move(_deliver, weight=2, chance_in_four=2),
        ops.Damage: Move(_damage, weight=2, chance_in_four=2, suits_case=_has_disk),
        ops.Shutdown: Move(_shut_down, weight=1, chance_in_four=1, is_wanted=_may_shut_down),
    }
