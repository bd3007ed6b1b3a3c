"""The one door to a target. It alone holds the instance, and it guards every call."""

from collections.abc import Callable, Mapping, Sequence
from types import GeneratorType
from typing import Any

from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.execution import answers
from kvproof.harness.execution.capabilities import (
    capabilities_of,
    has_method,
    mismatch,
    scheduler_capabilities_of,
)
from kvproof.harness.execution.faults import Failpoints
from kvproof.harness.execution.footprint import Footprint, footprint_of
from kvproof.harness.isolation.guard import CONSTRUCTOR, CallError, Guard
from kvproof.harness.properties import facts
from kvproof.reference.device import Output
from kvproof.reference.target import Rules
from kvproof.reference.vocabulary import (
    NO_SLOT,
    Config,
    Copy,
    Counters,
    Entry,
    Event,
    Link,
    Plan,
    Snapshot,
)

Tell = Callable[[object], None]
"""Gives the judge a fact. It raises `Violation` if the fact breaks a property."""

_SCRIBBLE = 99
_CALLS_THAT_GIVE_NONE_AFTER_A_FAULT = ("admit", "commit")


class Door:
    """Builds one instance and makes every call on it. It tells the judge how each call went.

    Where it checks an answer's type, a wrong one is a `UsageError`: the adapter's mistake, and
    no finding.
    """

    def __init__(
        self,
        factory: Callable[[Config], object],
        config: Config,
        rules: Rules,
        guard: Guard,
        tell: Tell,
        factory_name: str = CONSTRUCTOR,
    ) -> None:
        self._factory = factory
        self._config = config
        self._copies_inputs = rules.copies_inputs
        self._guard = guard
        self._tell = tell
        self.failpoints = Failpoints()
        self._faults_told = 0
        self._instance = self.guarded(factory_name, factory, config)
        self.adapter: type = type(self._instance)
        self.has: frozenset[str] = self.guarded(factory_name, capabilities_of, self._instance)

    def find_scheduler_capabilities(self) -> None:
        """Add to `has` those that only a scheduler may have."""
        self.has |= self.guarded(CONSTRUCTOR, scheduler_capabilities_of, self._instance)

    # Any call.

    def call(self, name: str, *args: object, may_be_lazy: bool = False) -> Any:
        """Return whatever a method returns, once its body has run."""
        try:
            answer = self._guard.call(name, getattr(self._instance, name), *args)
        except CallError as error:
            self._tell(error.failure)
            # The judge has let the failure pass, so it stands for a refusal.
            answer = None if name in _CALLS_THAT_GIVE_NONE_AFTER_A_FAULT else False
        if self.failpoints.count != self._faults_told:
            self._tell_of_faults(name)
        if type(answer) in answers.UNFINISHED and not (
            may_be_lazy and type(answer) is GeneratorType
        ):
            raise answers.unfinished(name, answer)
        return answer

    def listing(self, name: str, *args: object) -> list[Any]:
        """Like `call`, for an answer that may be a list, lazy, an array or a tensor."""
        answer = answers.as_iterable(name, self.call(name, *args, may_be_lazy=True))
        if type(answer) is list:
            return answer
        to_list = getattr(answer, "tolist", None) or (lambda: list(answer))
        items: list[Any] = self.guarded(name, to_list)
        return items

    def guarded(self, name: str, function: Callable[..., object], *args: object) -> Any:
        """Run code that is no method of the instance as if it were. No failure is excused."""
        try:
            answer = self._guard.call(name, function, *args)
        except CallError as error:
            self._tell(error.failure)
            raise
        if self.failpoints.count != self._faults_told:
            self._tell_of_faults(name)
        return answer

    def look(self, function: Callable[[object], object]) -> Any:
        """Return what a function of the harness, which raises nothing, makes of the instance."""
        return function(self._instance)

    def defines(self, name: str) -> bool:
        """Say whether the instance has a method of this name."""
        return has_method(self._instance, name)

    def mismatch(self, protocol: type, name: str) -> str | None:
        """Say why one of its methods cannot be called as the protocol says, if that is so."""
        return mismatch(self._instance, protocol, name)

    # Calls that change a cache. The judge hears each answer.

    def connect_failpoints(self) -> None:
        """Give the target its failpoint, if it takes one."""
        if "faults" in self.has:
            self.call("set_failpoint", self.failpoints)

    def admit(self, request: str, prompt: PromptData, budget: int) -> int | None:
        """Return the hit, or None for a refusal."""
        given = prompt.build()
        hit: int | None = self.call("admit", request, given, budget)
        if hit is not None:
            hit = answers.as_int("admit", hit, "the number of tokens reused, or None")
        if self._copies_inputs:
            _scribble(given.tokens)
            _scribble(given.extra_ids)
        self._tell(facts.Answered("admit", (request, prompt, budget), hit))
        return hit

    def grow(self, name: str, request: str, tokens: Sequence[int]) -> bool:
        """Call `extend` or `speculate`, and say whether the tokens got slots."""
        given = list(tokens)
        is_granted = answers.as_bool(name, self.call(name, request, given))
        if self._copies_inputs:
            _scribble(given)
        self._tell(facts.Answered(name, (request, tokens), is_granted))
        return is_granted

    def ask(self, name: str, *args: str) -> bool:
        """Make a call that may refuse, and say whether it was granted."""
        is_granted = answers.as_bool(name, self.call(name, *args))
        self._tell(facts.Answered(name, args, is_granted))
        return is_granted

    def order(self, name: str, *args: object) -> None:
        """Make a call that has no answer."""
        self.call(name, *args)
        self._tell(facts.Answered(name, args))

    # Calls that a step needs.

    def slots(self, request: str, group: int, length: int) -> list[int]:
        """Return exactly one slot for each of a request's first `length` positions."""
        slots = self.listing("slots", request, group)[:length]
        slots = answers.as_ints("slots", slots, "integers, with kvproof.NO_SLOT for none")
        self._tell(facts.Located(request, group, max(slots) if slots else 0))
        if len(slots) < length:
            slots += [NO_SLOT] * (length - len(slots))
        return slots

    def take_copies(self) -> list[Copy]:
        """Return the copies that the next step must apply, if the target orders any."""
        return self._items("take_copies", Copy) if "copies" in self.has else []

    def schedule(self) -> Plan:
        """Return a scheduler's next step."""
        return answers.as_plan(self.call("schedule"), len(self._config.groups))

    def complete(self, sampled: Mapping[str, Sequence[int]]) -> list[str]:
        """Hand a scheduler a step's tokens, and return the requests that ended."""
        ended = self.listing("complete", sampled)
        if not all(isinstance(name, str) for name in ended):
            raise answers.wrong_type("complete", "the names of the requests that ended", ended)
        return ended

    def turn(self, aborts: Sequence[str]) -> list[Output]:
        """Make one pass of an engine's own loop. Signatures name that call `schedule` too."""
        outputs = answers.as_iterable("turn", self.guarded("schedule", self._instance.turn, aborts))
        return answers.as_outputs(self.guarded("schedule", list, outputs))

    def consents(self, name: str, *args: object) -> bool:
        """Call a scheduler's `submit` or `clear`, and say whether it agreed."""
        return answers.as_consent(name, self.call(name, *args))

    def match(self, prompt: PromptData, *, partial: bool) -> int:
        """Return how many of a prompt's tokens a tree has."""
        length = self.call("match", prompt.build(), partial)
        return answers.as_int("match", length, "the number of tokens that are stored")

    def write(self, group: int, slots: Sequence[int], values: Sequence[int]) -> None:
        """Store fingerprints in the target's own tensors."""
        self.call("write", group, slots, values)

    def read(self, group: int, slots: Sequence[int]) -> Sequence[int]:
        """Return fingerprints from the target's own tensors."""
        values = self.listing("read", group, slots)
        if len(values) != len(slots):
            raise answers.wrong_type("read", f"one integer for each of {len(slots)} slots", values)
        return answers.as_ints("read", values, "integers")

    # What a target shows of itself.

    def counters(self) -> Mapping[str, Counters]:
        """Return each pool's counters."""
        return answers.as_counters(self.call("counters"))

    def audit(self) -> list[str]:
        """Return the flaws that the target finds in itself."""
        return self.listing("audit")

    def statistics(self) -> Mapping[str, int]:
        """Return the target's own counts for `reached`, if it keeps any."""
        return answers.as_statistics(self.call("statistics")) if "statistics" in self.has else {}

    def snapshot(self) -> Snapshot:
        """Return the tree of stored blocks."""
        return answers.as_snapshot(self.call("snapshot"))

    def links(self) -> list[Link]:
        """Return each block's state and predecessor."""
        return self._items("links", Link)

    def entries(self) -> list[Entry]:
        """Return the reusable blocks."""
        return self._items("entries", Entry)

    def take_events(self) -> list[Event]:
        """Return the events since the last call."""
        return self._items("take_events", Event)

    def sizes(self, longest_request: int) -> facts.SizeSeen:
        """Count the references of this instance, and of a new one that is built for the purpose."""
        when_new = footprint_of(self.guarded(CONSTRUCTOR, self._factory, self._config))
        return facts.SizeSeen(when_new.references, self.footprint().references, longest_request)

    def footprint(self) -> Footprint:
        """Measure all that the instance keeps alive."""
        return footprint_of(self._instance)

    def _tell_of_faults(self, call: str) -> None:
        self._faults_told = self.failpoints.count
        self._tell(facts.Faulted(call))

    def _items(self, name: str, kind: Any) -> list[Any]:
        return answers.as_items(name, self.listing(name), kind)


def _scribble(values: Sequence[int]) -> None:
    """Overwrite a list that a call was given, which a target that copies it will not notice."""
    assert isinstance(values, list)
    values[:] = [_SCRIBBLE] * len(values)
