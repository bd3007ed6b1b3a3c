"""Turn an engine's own loop, and act on what it did with the simulated device."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from kvproof.harness.cases import ops
from kvproof.harness.cases.violation import Violation
from kvproof.harness.execution.device import Discard, Preemption, Record, SimulatedDevice, Task
from kvproof.harness.execution.device_worker import DeviceWorker
from kvproof.harness.execution.door import Door, Tell
from kvproof.harness.execution.effects import BlankRead, Chore, Compute, Drafting, Fill, Move, Send
from kvproof.harness.execution.engine_loop import IDLE, EngineLoop, describe_step
from kvproof.harness.execution.growth import GrowthMeter
from kvproof.harness.execution.model import Result
from kvproof.harness.execution.step_log import InFlight, Said, StepLog
from kvproof.harness.properties import facts
from kvproof.harness.properties.check import CaseContext
from kvproof.harness.properties.requests import STEPS_TO_LET_GO, Reader
from kvproof.reference.device import Draft
from kvproof.reference.vocabulary import Work


class _Step(NamedTuple):
    """What was true of a step when it was launched."""

    batch: list[Reader]
    bystanders: list[Reader]
    starts: list[facts.Started]


class DeviceLoop(EngineLoop):
    """For a scheduler with `turn`. A step is planned at its launch, and computed when it ends."""

    def __init__(
        self, context: CaseContext, door: Door, tell: Tell, meter: GrowthMeter, log: StepLog
    ) -> None:
        super().__init__(context, door, tell, meter, log)

        def sample(work: Work) -> list[int]:
            """The engine keeps the device. `bounded` follows no function, so it stops here."""
            return self.model.tokens_for(work, work.start or 0)

        self._device = SimulatedDevice(
            sample, groups=len(context.config.groups), is_one_pool=context.rules.shared_pool
        )
        self._device_worker = DeviceWorker(context, self._memory, tell)
        self._steps: dict[Task, _Step] = {}  # Until each ends.
        self._results: dict[Task, list[Result]] = {}  # Until each is fetched.
        self._readers: dict[Task, list[Reader]] = {}  # Of all else that has them, until it ends.
        self._in_flight: dict[Task, None] = {}  # As of the last record that was acted on.
        self._load_tasks: dict[str, Task] = {}
        self._open_turn: ops.Schedule | None = None  # It waits for the aborts that overtake it.
        self._late_aborts: list[str] = []
        # What the current call has planned.
        self._batch: list[Reader] = []
        self._preempted: list[str] = []
        door.call("use_device", self._device)

    @property
    def has_work_in_flight(self) -> bool:
        return bool(self._results)

    def copies_in_flight(self) -> list[Task]:
        """Return those that a `Deliver` may end."""
        kinds = Move | Send | Chore
        return [task for task in self._device.in_flight if isinstance(task.effect, kinds)]

    def run_steps(self, op: ops.Schedule) -> list[str]:
        """A turn cannot stop half way. So one that stays in flight is made by `catch_up`."""
        self.catch_up()
        notes = [self._turn(op) for _ in range(op.steps - 1 if op.in_flight else op.steps)]
        if op.in_flight:
            self._open_turn = op
            self._log.add(Said("one more step begins, which is listed where it ends"))
        return notes

    def catch_up(self) -> None:
        if self._open_turn:
            op, self._open_turn = self._open_turn, None
            self._turn(op)

    def drain(self) -> None:
        """A session may hold what a request waits for."""
        if "sessions" in self._door.has:
            self.close_sessions()
        super().drain()

    def let_go(self) -> None:
        turns = 0
        while self._door.consents("is_busy"):  # The judge ends it if that lasts.
            self._tell(facts.StillBusy(turns))
            self._finish_loads()  # An aborted request may start one before it ends.
            self._turn(ops.Schedule())
            turns += 1
        self.run_steps(ops.Schedule(max(STEPS_TO_LET_GO - self._quiet_steps, 1)))

    def abort(self, name: str) -> None:
        if not self._open_turn:
            super().abort(name)
        elif name not in self._late_aborts:
            self._late_aborts.append(name)

    def finish_load(self, name: str, *, succeeded: bool) -> None:
        task = self._load_tasks[name]
        task.has_failed = not succeeded
        self.deliver(task)

    def deliver(self, task: Task) -> None:
        """End something that is in flight, and first all that it comes after."""
        with self._acting_afterwards():
            self._device.end(task)

    def clear(self, op: ops.Clear) -> bool:
        with self._acting_afterwards():
            return super().clear(op)

    def close_sessions(self) -> None:
        """Let the engine give up what it keeps for conversations."""
        with self._acting_afterwards():
            self._door.call("close_sessions")

    def pause(self, op: ops.Pause) -> None:
        """Stop the engine from scheduling."""
        with self._acting_afterwards():
            self._door.call("pause", op.keeps_requests)
        self.is_paused = True
        if not op.keeps_requests:
            self._tell_aborted(list(self.live))

    def unpause(self) -> None:
        """End the pause."""
        self._door.call("unpause")
        self.is_paused = False

    def sleep(self, op: ops.Sleep) -> bool:
        """Make the engine sleep and wake, and say whether it did."""
        with self._acting_afterwards():
            has_slept = self._door.consents("sleep", op.keeps_requests, op.keeps_host)
        self.is_paused = False
        if not op.keeps_requests:
            self._tell_aborted(list(self.live))
        return has_slept

    # One call.

    def _turn(self, op: ops.Schedule) -> str:
        self.steps += 1
        self.model.accepted = op.accepted
        self._batch, self._preempted, loads_before = [], [], set(self.loads)
        aborts, self._late_aborts = self._late_aborts, []
        with self._acting_afterwards(is_turn=True):
            outputs = self._door.turn(aborts)
            if not op.lags:
                self._end_all_but_loads()
        new_loads = [name for name in self.loads if name not in loads_before]
        note = describe_step(self._preempted, self._batch, new_loads)
        if not self._batch:
            self._log.add(Said("no request is scheduled"))
            if not self.is_paused:  # A paused engine owes nothing, so no deadline may come nearer.
                self._tell_of_plan((), ())
        self._tell_aborted(aborts)
        for request, tokens, is_last, error in outputs:
            self.model.job_of(request)
            self._tell(facts.Streamed(request, tokens, is_last and not error))
            if is_last:
                self._end(request, error)
        may_have_lost_one = note == IDLE and self.live and not self.is_paused
        if may_have_lost_one and not self._door.consents("is_busy"):
            self._tell(facts.WentIdle())
        return note

    @contextmanager
    def _acting_afterwards(self, *, is_turn: bool = False) -> Iterator[None]:
        """What went wrong on the device before the engine raised or hung is the first finding."""
        try:
            yield
        except Violation:
            self._act_on_records(is_turn=is_turn)
            raise
        self._act_on_records(is_turn=is_turn)

    def _end_all_but_loads(self) -> None:
        """A load ends by an op of its own."""
        for task in list(self._device.in_flight):
            if not isinstance(task.effect, Fill):
                self._device.end(task)

    def _tell_aborted(self, names: Sequence[str]) -> None:
        for name in names:
            del self.live[name]
            self._tell(facts.Aborted(name))

    def _act_on_records(self, *, is_turn: bool) -> None:
        try:
            for record in self._device.take_records():
                match record:
                    case Record("launched", task):
                        self._launched(task)
                        self._in_flight[task] = None
                    case Record("ended", task):
                        del self._in_flight[task]
                        self._ended(task)
                    case Record("fetched", task) if isinstance(task.effect, Fill):
                        self._fetched_with_a_load(task.effect.work)
                    case Record("fetched", task):
                        self._fetched(self._results.pop(task, ()), is_turn=is_turn)
                    case Preemption(requests):
                        self._preempted += requests
                        self._preempt(requests)
                    case Discard():
                        self._log.add(Said("the device loses its memory"))
                        self._device_worker.discard()
        finally:
            if effects := [task.effect for task in self._in_flight if task.effect]:
                self._log.add(InFlight(effects))

    # What was launched, and what has ended.

    def _launched(self, task: Task) -> None:
        match task.effect:
            case Compute(_, work):
                self._plan(task, work)
            case Drafting(_, drafts):
                by_name = {reader.name: reader for reader in self._batch}
                self._readers[task] = [self._as_drafted(by_name[each.request]) for each in drafts]
                for each in drafts:
                    self._tell_of_inputs(each, by_name[each.request])
                self._reached["draft_model_runs"] += 1
            case Move(what, copies, layers):
                self._tell(facts.CopyLaunched(facts.Copied(what, copies, layers)))
            case Fill(work):
                self.loads[work.request] = self.steps
                self._load_tasks[work.request] = task
                self._readers[task] = [self.model.reader_for_transfer(work)]
            case Send(work):
                self._readers[task] = [self.model.reader_for_transfer(work)]
                self._reached["sends"] += 1

    def _plan(self, task: Task, work: Sequence[Work]) -> None:
        try:
            self._insist_on_tokens(work)
            batch = self._batch = [self.model.prepare(each) for each in work]
            self._tell_of_plan(work, batch)
        except Violation:
            self._log.add(Compute(self.steps_with_work + 1, work))
            raise
        self._steps[task] = _Step(batch, self._bystanders(batch), self._starts_in(batch))
        self._results[task] = [self.model.sample(each) for each in work]

    def _as_drafted(self, reader: Reader) -> Reader:
        after_the_step = self.submitted[reader.name].reader
        assert after_the_step is not None
        return self.model.as_draft_model_sees(replace(reader, end=after_the_step.end))

    def _tell_of_inputs(self, draft: Draft, reader: Reader) -> None:
        """It is fed each token one position early. The rejected drafts are the harness's own."""
        accepted = self.submitted[reader.name].reader
        assert accepted is not None
        shifted = Reader(reader.name, [], reader.start + 1, accepted.end + 1)
        self._tell(facts.Fed(shifted, draft.inputs, samples=False, model="draft model"))

    def _fetched_with_a_load(self, work: Work) -> None:
        reader = self.model.reader_for_transfer(work)
        self._tell(facts.Sampled(work.request, reader.end))
        self._tell(facts.Delivered(reader, reader.end, is_stale=False))

    def _fetched(self, results: Sequence[Result], *, is_turn: bool) -> None:
        for result in results:
            self._deliver(result, may_be_dropped=not is_turn)
            # Only a turn reports an end, but a request with its last token reads no more.
            job, position = self.submitted[result.reader.name], result.last_position
            if not is_turn and position is not None and job.script.is_done(position):
                job.reader = None

    def _ended(self, task: Task) -> None:
        assert task.effect is not None
        if isinstance(task.effect, Fill) and task.has_failed:
            self._log.add(Said("fails to load", task.effect.work.request))
        else:
            self._log.add(task.effect)
        match task.effect:
            case Compute():
                self._compute(self._steps.pop(task))
            case Drafting(group, drafts):
                self._device_worker.draft(group, drafts, self._readers.pop(task))
            case Move():
                self._device_worker.move(task.effect)
            case BlankRead(request) if request in self.live:
                self._device_worker.read_blank(task.effect)
            case Fill(work):
                del self.loads[work.request], self._load_tasks[work.request]
                (reader,) = self._readers.pop(task)
                self.worker.load(reader, self._bystanders(), succeeded=not task.has_failed)
                if not task.has_failed:
                    self._device_worker.load_draft_kv(self.model.as_draft_model_sees(reader))
            case Send():
                self._device_worker.send(*self._readers.pop(task))

    def _compute(self, step: _Step) -> None:
        """Nobody hears what a request computes once it is over, so it may read anything."""
        over = {reader.name for reader in step.batch} - self.live.keys()
        self.worker.step(step.batch, step.bystanders, unheard=over)
        for start in step.starts:  # After the reads, so that wrong KV is reported as that.
            job = self.live.get(start.reader.name)
            if job and not job.preemptions:
                self._tell(start)
