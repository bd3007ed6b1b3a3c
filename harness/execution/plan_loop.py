"""The harness as the engine's loop: ask for a plan, run it at once, and hand back the tokens."""

from collections import deque
from dataclasses import replace

from kvproof.harness.cases import ops
from kvproof.harness.execution.door import Door, Tell
from kvproof.harness.execution.effects import Compute, Fill, Move
from kvproof.harness.execution.engine_loop import IDLE, EngineLoop, describe_step
from kvproof.harness.execution.growth import GrowthMeter
from kvproof.harness.execution.model import Result
from kvproof.harness.execution.step_log import InFlight, Said, StepLog
from kvproof.harness.properties.check import CaseContext
from kvproof.harness.properties.requests import STEPS_TO_LET_GO, Reader
from kvproof.reference.vocabulary import Plan, Work


class PlanLoop(EngineLoop):
    """For a scheduler with `schedule` and `complete`. Only its replies and its loads are late."""

    def __init__(
        self, context: CaseContext, door: Door, tell: Tell, meter: GrowthMeter, log: StepLog
    ) -> None:
        super().__init__(context, door, tell, meter, log)
        self._in_flight: deque[dict[str, Result]] = deque()
        self._work_of_loads: dict[str, Work] = {}
        self._overlaps = False

    @property
    def has_work_in_flight(self) -> bool:
        return any(self._in_flight)

    def run_steps(self, op: ops.Schedule) -> list[str]:
        self.model.accepted = op.accepted
        notes = [self._step() for _ in range(op.steps)]
        if not op.in_flight:
            self.catch_up()
        return notes

    def catch_up(self) -> None:
        self._complete_steps(may_stay_in_flight=1 if self._overlaps else 0)

    def let_go(self) -> None:
        self.run_steps(ops.Schedule(STEPS_TO_LET_GO, in_flight=True))
        self._complete_steps(may_stay_in_flight=0)

    def finish_load(self, name: str, *, succeeded: bool) -> None:
        del self.loads[name]
        work = self._work_of_loads.pop(name)
        self._log.add(Fill(work) if succeeded else Said("fails to load", name))
        reader = self.model.reader_for_transfer(work)
        self.worker.load(reader, self._bystanders(), succeeded=succeeded)
        self._door.call("finish_load", name, succeeded)

    def _step(self) -> str:
        self.catch_up()
        self.steps += 1
        plan = self._next_plan()
        self._overlaps = plan.overlaps
        self._preempt(plan.preempted)
        for load in plan.loads:
            self.loads[load.request] = self.steps
            self._work_of_loads[load.request] = load
        batch = [self.model.prepare(work) for work in plan.work]
        self._log_plan(plan, batch)
        self._memory.apply(plan.copies)
        self.worker.step(batch, self._bystanders(batch))
        # These come after the step, so that wrong KV is reported as that.
        self._tell_of_plan(plan.work, batch)
        for start in self._starts_in(batch):
            self._tell(start)
        self._in_flight.append({work.request: self.model.sample(work) for work in plan.work})
        return describe_step(plan.preempted, batch, [load.request for load in plan.loads])

    def _log_plan(self, plan: Plan, batch: list[Reader]) -> None:
        for copy in plan.copies:
            self._log.add(Move("a copy", [copy]))
        # A reader has its start, and slots that the adapter cannot change later.
        work = [
            replace(each, start=reader.start, slots=reader.slots)
            for each, reader in zip(plan.work, batch, strict=True)
        ]
        self._log.add(Compute(self.steps_with_work + 1, work) if work else Said(IDLE))
        if self._work_of_loads:
            self._log.add(InFlight(list(map(Fill, self._work_of_loads.values()))))

    def _complete_steps(self, may_stay_in_flight: int) -> None:
        while len(self._in_flight) > may_stay_in_flight:
            results = self._in_flight.popleft()
            ended = self._door.complete({name: list(r.tokens) for name, r in results.items()})
            for result in results.values():
                self._deliver(result)
            for name in ended:
                self._end(name)

    def _next_plan(self) -> Plan:
        plan = self._door.schedule()
        for name in (*plan.preempted, *(work.request for work in (*plan.work, *plan.loads))):
            self.model.job_of(name)
        self._insist_on_tokens(plan.work)
        return plan
