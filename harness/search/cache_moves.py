"""Draw the ops of the Cache contract."""

from collections.abc import Mapping
from typing import ClassVar

from kvproof.harness.cases import ops
from kvproof.harness.cases.ops import Kind, Op
from kvproof.harness.execution.cache_run import CacheRun
from kvproof.harness.search.draws import Choose, pick, sometimes
from kvproof.harness.search.moves import LIVE_MAX, Move, Moves

_OPS_BEFORE_SHUTDOWN = 10


class CacheMoves(Moves[CacheRun]):
    """Keeps a few requests live, and takes them through every turn that the cache offers."""

    def _admit(self, choose: Choose) -> Op:
        prompt = self.palette.prompt(choose, self.run.history)
        name = self.new_name(self.run.live)
        return ops.Admit(name, prompt, self._budget(choose), self._is_batched(choose))

    def _release(self, choose: Choose) -> Op:
        return ops.Release(self.request_for(choose, ops.Release))

    def _extend(self, choose: Choose) -> Op:
        request = self.request_for(choose, ops.Extend)
        most = 1 + self.palette.block_size if sometimes(choose) else 1
        tokens = self.palette.tokens(choose, most)
        return ops.Extend(request, tokens, self._budget(choose), self._is_batched(choose))

    def _step(self, choose: Choose) -> Op:
        return ops.Step()

    def _speculate(self, choose: Choose) -> Op:
        request = self.request_for(choose, ops.Speculate)
        drafts = self.palette.tokens(choose, 3)
        token = pick(choose, self.palette.alphabet)
        # What was drafted and rejected makes a good prompt later, with one token to compute.
        so_far = self.run.live[request].as_prompt()
        self.run.history.append(so_far.followed_by((token, *drafts, token)))
        accepted = choose(len(drafts) + 1)
        return ops.Speculate(request, token, drafts, accepted, self._is_batched(choose))

    def _preempt(self, choose: Choose) -> Op:
        return ops.Preempt(self.request_for(choose, ops.Preempt))

    def _fork(self, choose: Choose) -> Op:
        return ops.Fork(self.request_for(choose, ops.Fork), self.new_name(self.run.live))

    def _clear(self, choose: Choose) -> Op:
        return ops.Clear(new_weights=sometimes(choose))

    def _suspend(self, choose: Choose) -> Op:
        return ops.Suspend(self.request_for(choose, ops.Suspend))

    def _resume(self, choose: Choose) -> Op:
        return ops.Resume(self.request_for(choose, ops.Resume))

    def _fault(self, choose: Choose) -> Op:
        point = pick(choose, self.run.rules.fault_points)
        return ops.Fault(point, after=choose(4), lasting=sometimes(choose, 4))

    def _deliver(self, choose: Choose) -> Op:
        return ops.Deliver(index=choose(4))

    def _damage(self, choose: Choose) -> Op:
        return ops.Damage("truncate" if sometimes(choose) else "corrupt")

    def _shut_down(self, choose: Choose) -> Op:
        return ops.Shutdown()

    def _budget(self, choose: Choose) -> int | None:
        if self.uses_chunks and sometimes(choose):
            return 1 + choose(2 * self.palette.block_size)
        return None

    def _is_batched(self, choose: Choose) -> bool:
        return ops.Step in self.kinds and sometimes(choose)

    def _has_room_to_admit(self) -> bool:
        return len(self.run.live) < LIVE_MAX

    def _has_room_to_fork(self) -> bool:
        return len(self.run.live) <= LIVE_MAX

    def _has_lower_tier(self) -> bool:
        return self.run.config.host_blocks > 0 or self._has_disk()

    def _has_disk(self) -> bool:
        return self.run.config.disk_blocks > 0

    def _has_fault_points(self) -> bool:
        return bool(self.run.rules.fault_points)

    def _has_run_a_while(self) -> bool:
        return self.drawn > _OPS_BEFORE_SHUTDOWN

    table: ClassVar[Mapping[Kind, Move]] = {
        ops.Admit: Move(_admit, weight=10, is_wanted=_has_room_to_admit),
        ops.Release: Move(_release, weight=8),
        ops.Extend: Move(_extend, weight=6, chance_in_four=3),
        ops.Step: Move(_step, weight=2, chance_in_four=2),
        ops.Speculate: Move(_speculate, weight=4, chance_in_four=2),
        ops.Preempt: Move(_preempt, weight=2, chance_in_four=2),
        ops.Fork: Move(_fork, weight=2, chance_in_four=2, is_wanted=_has_room_to_fork),
        ops.Clear: Move(_clear, weight=2, chance_in_four=2),
        ops.Suspend: Move(_suspend, weight=3, chance_in_four=2, suits_case=_has_lower_tier),
        ops.Resume: Move(_resume, weight=4),
        ops.Fault: Move(_fault, weight=1, chance_in_four=1, suits_case=_has_fault_points),
        ops.Deliver: Move(_deliver, weight=2, chance_in_four=2),
        ops.Damage: Move(_damage, weight=2, chance_in_four=2, suits_case=_has_disk),
        ops.Shutdown: Move(_shut_down, weight=1, chance_in_four=1, is_wanted=_has_run_a_while),
    }
