"""The simulated device: it keeps streams in order, and says when each thing on them ends.

It has no thread and no memory, and knows no engine. During a call it only keeps a record, which
the loop acts on afterwards, since an engine might swallow the judge's exception.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from kvproof.harness.execution.effects import Compute, Drafting, Effect, Fill, Move, Send
from kvproof.reference.device import COMPUTE, Draft, Ticket
from kvproof.reference.vocabulary import NO_SLOT, Copy, Tier, Work

_POLLS_BEFORE_TIME_PASSES = 4

_Cells = set[tuple[Tier, int]]


class Task:
    """One thing that was launched, and the engine's ticket for it. An event has no effect."""

    def __init__(self, device: "SimulatedDevice", effect: Effect | None, after: list["Task"]):
        self.effect = effect
        self.after = after  # What must end first.
        self.has_ended = False
        self.has_failed = False
        self.tokens: Mapping[str, list[int]] = {}
        self.polls = 0  # In the current call.
        self._device = device

    def is_done(self) -> bool:
        """Time passes for an engine that keeps asking within one call, or it would never return."""
        if self.effect is None:
            return all(each.is_done() for each in self.after)
        self.polls += 1
        if self.polls > _POLLS_BEFORE_TIME_PASSES:
            self.wait()
        return self.has_ended

    def wait(self) -> None:
        """End it, and first all that it comes after."""
        self._device.end(self)

    def waits_for(self) -> set["Task"]:
        """Return all that must still end before it, however indirectly."""
        found: set[Task] = set()
        stack = list(self.after)
        while stack:
            task = stack.pop()
            if not task.has_ended and task not in found:
                found.add(task)
                stack += task.after
        return found

    def conflicts_with(self, other: "Task") -> bool:
        """Say whether one of the two writes a slot that the other touches."""
        (read, written), (other_read, other_written) = self._cells, other._cells
        return bool(written & other_written or written & other_read or read & other_written)

    @cached_property
    def _cells(self) -> tuple[_Cells, _Cells]:
        """The slots that it may read, and those that it may write, of whatever group."""
        match self.effect:
            case Compute(_, batch):
                return _slots_of(batch, only_new=False), _slots_of(batch, only_new=True)
            case Drafting(_, drafts):
                return set(), {("device", slot) for each in drafts for slot in each.slots}
            case Fill(work):
                return set(), _slots_of([work], only_new=True)
            case Send(work):
                return _slots_of([work], only_new=True), set()
            case Move(_, copies):
                sources = [(each.source_tier, each.source, each.length) for each in copies]
                targets = [(each.target_tier, each.target, each.length) for each in copies]
                return _runs(sources), _runs(targets)
        return set(), set()


class Record(NamedTuple):
    """Something that happened to a task."""

    event: Literal["launched", "ended", "fetched"]
    task: Task


class Preemption(NamedTuple):
    """The engine took these requests' blocks away."""

    requests: Sequence[str]


class Discard(NamedTuple):
    """The device lost its memory."""


class SimulatedDevice:
    """A `Device` on which a thing ends only when the engine waits for it, or the harness ends it.

    Of two that touch one slot with no order between them, the later always ends first. A GPU may
    run them so, and it is the order that the engine did not mean. A race thus needs no luck to
    show, and one that does no harm is no finding.
    """

    def __init__(self, sample: Callable[[Work], list[int]]) -> None:
        self.in_flight: dict[Task, None] = {}  # In the order of their launch.
        self.steps = 0
        self._sample = sample
        self._records: list[Record | Preemption | Discard] = []
        self._last_on: dict[str, Task] = {}

    # The engine's side.

    def step(self, work: Sequence[Work]) -> Task:
        self.steps += 1
        task = self._launch(Compute(self.steps, work), COMPUTE)
        task.tokens = {each.request: self._sample(each) for each in work}
        return task

    def draft(self, group: int, drafts: Sequence[Draft]) -> Task:
        return self._launch(Drafting(group, drafts), COMPUTE)

    def fetch(self, step: Ticket) -> Mapping[str, list[int]]:
        assert isinstance(step, Task)
        self.end(step)
        self._records.append(Record("fetched", step))
        return {request: list(tokens) for request, tokens in step.tokens.items()}

    def copy(
        self, what: str, copies: Sequence[Copy], stream: str = COMPUTE, after: Sequence[Ticket] = ()
    ) -> Task:
        return self._launch(Move(what, copies), stream, after)

    def zero(self, slots: Sequence[range], group: int = 0) -> Task:
        return self.copy("zeroing", [Copy(NO_SLOT, run.start, len(run), group) for run in slots])

    def load(self, work: Work) -> Task:
        return self._launch(Fill(work), stream=None)

    def send(self, work: Work) -> Task:
        return self._launch(Send(work), stream=None)

    def record(self, stream: str = COMPUTE) -> Task:
        return self._last_on.get(stream) or Task(self, None, [])

    def hold(self, stream: str, until: Sequence[Ticket]) -> None:
        earlier = [*until, self.record(stream)]
        self._last_on[stream] = Task(self, None, [t for t in earlier if isinstance(t, Task)])

    def synchronize(self) -> None:
        for task in list(self._last_on.values()):
            self.end(task)

    def discard(self) -> None:
        self.synchronize()
        self._records.append(Discard())

    def preempted(self, requests: Sequence[str]) -> None:
        self._records.append(Preemption(requests))

    # The harness's side.

    def end(self, task: Task) -> None:
        """End a task, and first all that it comes after."""
        stack = [task]
        while stack:  # No task comes after itself, so each is pushed a bounded number of times.
            top = stack[-1]
            if unended := [each for each in top.after if not each.has_ended]:
                stack += unended
                continue
            stack.pop()
            top.has_ended, top.after = True, []
            if top in self.in_flight:
                del self.in_flight[top]
                self._records.append(Record("ended", top))

    def take_records(self) -> list[Record | Preemption | Discard]:
        """Return what has happened since the last time, in order. Call it after each call."""
        for task in self.in_flight:
            task.polls = 0
        records, self._records = self._records, []
        return records

    def _launch(self, effect: Effect, stream: str | None, after: Sequence[Ticket] = ()) -> Task:
        earlier = [*after, self._last_on.get(stream)] if stream else []
        task = Task(self, effect, [each for each in earlier if isinstance(each, Task)])
        self._overtake_rivals(task)
        self.in_flight[task] = None
        if stream:
            self._last_on[stream] = task
        self._records.append(Record("launched", task))
        return task

    def _overtake_rivals(self, new: Task) -> None:
        """Make all that races with a new task end after it."""
        ordered = new.waits_for()
        for task in self.in_flight:
            if task not in ordered and task.conflicts_with(new):
                task.after.append(new)


def _slots_of(batch: Sequence[Work], *, only_new: bool) -> _Cells:
    cells: _Cells = set()
    for work in batch:
        start = work.start or 0
        for slots in work.slots:
            touched = slots[start if only_new else 0 : start + work.count]
            cells.update(("device", slot) for slot in touched if slot != NO_SLOT)
    return cells


def _runs(runs: Iterable[tuple[Tier, int, int]]) -> _Cells:
    return {
        (tier, slot)
        for tier, first, length in runs
        if first != NO_SLOT
        for slot in range(first, first + length)
    }
