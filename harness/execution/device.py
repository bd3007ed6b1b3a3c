"""The simulated device: it keeps streams in order, and says when each thing on them ends.

It has no thread and no memory, and knows no engine. During a call it only keeps a record, which
the loop acts on afterwards, since an engine might swallow the judge's exception.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from kvproof.harness.execution.answers import as_step
from kvproof.harness.execution.effects import (
    BlankRead,
    Chore,
    Compute,
    Drafting,
    Effect,
    Fill,
    Move,
    Send,
)
from kvproof.harness.execution.touches import Touches, touches_of
from kvproof.reference.device import COMPUTE, Draft, Layers, Ticket
from kvproof.reference.target import UsageError
from kvproof.reference.vocabulary import NO_SLOT, Copy, Work

_POLLS_BEFORE_TIME_PASSES = 4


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
            return all(each.is_done() for each in self._events_wait_for())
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

    def _events_wait_for(self) -> list["Task"]:
        """Return those with an effect, in a fixed order. Events may form a long chain."""
        found: dict[Task, None] = {}
        stack = list(self.after)
        while stack:
            task = stack.pop()
            if not task.has_ended and task not in found:
                found[task] = None
                stack += [] if task.effect else task.after
        return [task for task in found if task.effect]

    @cached_property
    def touches(self) -> Touches:
        """The slots that it may read or write."""
        return touches_of(self.effect, is_one_pool=self._device.is_one_pool)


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

    def __init__(
        self, sample: Callable[[Work], list[int]], *, groups: int = 1, is_one_pool: bool = True
    ) -> None:
        self.is_one_pool = is_one_pool
        self.in_flight: dict[Task, None] = {}  # In the order of their launch.
        self.steps = 0
        self._sample = sample
        self._groups = groups
        self._records: list[Record | Preemption | Discard] = []
        self._last_on: dict[str, Task] = {}

    # The engine's side.

    def step(self, work: Sequence[Work]) -> Task:
        work = as_step(work, self._groups)
        self.steps += 1
        task = self._launch(Compute(self.steps, work), COMPUTE)
        task.tokens = {each.request: self._sample(each) for each in work}
        return task

    def draft(self, group: int, drafts: Sequence[Draft]) -> Task:
        return self._launch(Drafting(group, drafts), COMPUTE)

    def fetch(self, step: Ticket) -> Mapping[str, list[int]]:
        if not isinstance(step, Task) or not isinstance(step.effect, Compute | Fill):
            raise UsageError(f"Device.fetch was given {step!r:.80}, and needs a step's ticket")
        self.end(step)
        self._records.append(Record("fetched", step))
        return {request: list(tokens) for request, tokens in step.tokens.items()}

    def copy(
        self,
        what: str,
        copies: Sequence[Copy],
        stream: str = COMPUTE,
        after: Sequence[Ticket] = (),
        layers: Layers = "all",
    ) -> Task:
        return self._launch(Move(what, copies, layers), stream, after)

    def zero(self, slots: Sequence[range], group: int = 0) -> Task:
        return self.copy("zeroing", [Copy(NO_SLOT, run.start, len(run), group) for run in slots])

    def read_blank(self, request: str, group: int, slot: int) -> Task:
        return self._launch(BlankRead(request, group, slot), COMPUTE)

    def load(self, work: Work) -> Task:
        task = self._launch(Fill(work), stream=None)
        task.tokens = {work.request: self._sample(work)}
        return task

    def send(self, work: Work) -> Task:
        return self._launch(Send(work), stream=None)

    def chore(self, what: str) -> Task:
        return self._launch(Chore(what), stream=None)

    def record(self, stream: str = COMPUTE) -> Task:
        return self._last_on.get(stream) or Task(self, None, [])

    def hold(self, stream: str, until: Sequence[Ticket]) -> None:
        if unended := [each for each in until if isinstance(each, Task) and not each.has_ended]:
            self._last_on[stream] = Task(self, None, [*unended, self.record(stream)])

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
            if task not in ordered and task.touches.conflicts_with(new.touches):
                task.after.append(new)
