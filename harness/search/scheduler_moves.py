"""Draw the ops of the Scheduler contract."""

from collections.abc import Mapping
from typing import ClassVar

from kvproof.harness.cases import ops
from kvproof.harness.cases.ops import Kind, Op
from kvproof.harness.execution.scheduler_run import SchedulerRun
from kvproof.harness.search.draws import Choose, pick, sometimes
from kvproof.harness.search.moves import LIVE_MAX, Move, Moves


class SchedulerMoves(Moves[SchedulerRun]):
    """Submits a few requests, and lets steps, aborts and loads fall between each other."""

    def _submit(self, choose: Choose) -> Op:
        palette = self.palette
        prompt = palette.prompt(choose, self.run.history)
        if sometimes(choose, 3):  # Long enough to be cut into several chunks.
            prompt = prompt.followed_by(palette.tokens(choose, 12))
        output = palette.tokens(choose, 2 * palette.block_size + 2)
        external = 0
        if ops.Load in self.kinds and sometimes(choose):
            external = choose(len(prompt.tokens) + 1)
        name = self.new_name(self.run.submitted)
        return ops.Submit(name, prompt, output, stops=sometimes(choose), external=external)

    def _schedule(self, choose: Choose) -> Op:
        return ops.Schedule(
            steps=pick(choose, (1, 1, 2, 4)),
            accepted=choose(3),
            in_flight=ops.Abort in self.kinds and sometimes(choose),
        )

    def _abort(self, choose: Choose) -> Op:
        return ops.Abort(self.request_for(choose, ops.Abort))

    def _clear(self, choose: Choose) -> Op:
        return ops.Clear(new_weights=sometimes(choose), preempt=sometimes(choose))

    def _load(self, choose: Choose) -> Op:
        return ops.Load(self.request_for(choose, ops.Load), fails=sometimes(choose, 3))

    def _has_room_to_submit(self) -> bool:
        return len(self.run.live) <= LIVE_MAX

    def _has_work(self) -> bool:
        return bool(self.run.live)

    table: ClassVar[Mapping[Kind, Move]] = {
        ops.Submit: Move(_submit, weight=8, is_wanted=_has_room_to_submit),
        ops.Schedule: Move(_schedule, weight=10, is_wanted=_has_work),
        ops.Abort: Move(_abort, weight=2, chance_in_four=2),
        ops.Clear: Move(_clear, weight=1, chance_in_four=2),
        ops.Load: Move(_load, weight=6, chance_in_four=2),
    }
