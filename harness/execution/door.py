"""The one door to a target. It alone holds the instance, and it guards every call."""

import gc
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, get_args

from kvproof.harness.cases.profile import methods_of
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.execution.faults import Failpoints
from kvproof.harness.isolation.guard import CONSTRUCTOR, CallError, Guard
from kvproof.harness.properties import facts
from kvproof.reference.contracts import CAPABILITIES
from kvproof.reference.target import Rules, UsageError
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


@lru_cache(maxsize=64)
def _capabilities_of(adapter: type) -> frozenset[str]:
    return frozenset(
        name
        for name, protocol in CAPABILITIES.items()
        if all(callable(getattr(adapter, method, None)) for method in methods_of(protocol))
    )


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
        self.has = _capabilities_of(self.adapter)  # type: ignore[arg-type]

    # Any call.

    def call(self, name: str, *args: object) -> Any:
        """Return whatever a method returns."""
        try:
            answer = self._guard.call(name, getattr(self._instance, name), *args)
        except CallError as error:
            self._tell(error.failure)
            # The judge has let the failure pass, so it stands for a refusal.
            answer = None if name in _CALLS_THAT_GIVE_NONE_AFTER_A_FAULT else False
        if self.failpoints.count != self._faults_told:
            self._tell_of_faults(name)
        return answer

    def listing(self, name: str, *args: object) -> list[Any]:
        """Like `call`, for an answer that may be a list, lazy, an array or a tensor."""
        answer = self.call(name, *args)
        if type(answer) is list:
            return answer
        if not hasattr(answer, "__iter__"):
            raise _wrong_type(name, "a sequence", answer)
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

    def method(self, name: str) -> object:
        """Return an attribute of the instance, or None, to be inspected and never called."""
        return getattr(self._instance, name, None)

    def defines(self, name: str) -> bool:
        """Say whether the instance has an attribute of this name."""
        return hasattr(self._instance, name)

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
            hit = _as_int("admit", hit, "the number of tokens reused, or None")
        if self._copies_inputs:
            _scribble(given.tokens)
            _scribble(given.extra_ids)
        self._tell(facts.Answered("admit", (request, prompt, budget), hit))
        return hit

    def grow(self, name: str, request: str, tokens: Sequence[int]) -> bool:
        """Call `extend` or `speculate`, and say whether the tokens got slots."""
        given = list(tokens)
        is_granted = _as_bool(name, self.call(name, request, given))
        if self._copies_inputs:
            _scribble(given)
        self._tell(facts.Answered(name, (request, tokens), is_granted))
        return is_granted

    def ask(self, name: str, *args: str) -> bool:
        """Make a call that may refuse, and say whether it was granted."""
        is_granted = _as_bool(name, self.call(name, *args))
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
        if slots and type(slots[-1]) is not int:
            slots = [_as_int("slots", slot, "integers") for slot in slots]
        self._tell(facts.Located(request, group, max(slots) if slots else 0))
        if len(slots) < length:
            slots += [NO_SLOT] * (length - len(slots))
        return slots

    def take_copies(self) -> list[Copy]:
        """Return the copies that the next step must apply, if the target orders any."""
        return self._items("take_copies", Copy) if "copies" in self.has else []

    def schedule(self) -> Plan:
        """Return a scheduler's next step."""
        plan = self.call("schedule")
        if not isinstance(plan, Plan):
            raise _wrong_type("schedule", "a kvproof.Plan", plan)
        return plan

    def write(self, group: int, slots: Sequence[int], values: Sequence[int]) -> None:
        """Store fingerprints in the target's own tensors."""
        self.call("write", group, slots, values)

    def read(self, group: int, slots: Sequence[int]) -> Sequence[int]:
        """Return fingerprints from the target's own tensors."""
        return self.listing("read", group, slots)

    # What a target shows of itself.

    def counters(self) -> Mapping[str, Counters]:
        """Return each pool's counters."""
        pools: Mapping[str, Counters] = self.call("counters")
        return pools

    def statistics(self) -> Mapping[str, int]:
        """Return the target's own counts for `reached`, if it keeps any."""
        return self.call("statistics") if "statistics" in self.has else {}

    def tree_snapshot(self) -> Snapshot:
        """Return the contents of a target under the Tree contract."""
        snapshot = self.call("snapshot")
        if not isinstance(snapshot, dict):
            found = type(snapshot).__name__
            raise UsageError(f"the adapter's snapshot must return a dict, not {found}")
        return snapshot

    def links(self) -> list[Link]:
        """Return each block's state and predecessor."""
        return self._items("links", Link)

    def entries(self) -> list[Entry]:
        """Return the reusable blocks."""
        return self._items("entries", Entry)

    def take_events(self) -> list[Event]:
        """Return the events since the last call."""
        return self._items("take_events", Event)

    def sizes(self) -> facts.SizeSeen:
        """Count the references of this instance, and of a new one that is built for the purpose."""
        when_new = _count_references(self.guarded(CONSTRUCTOR, self._factory, self._config))
        return facts.SizeSeen(when_new, _count_references(self._instance))

    def _tell_of_faults(self, call: str) -> None:
        self._faults_told = self.failpoints.count
        self._tell(facts.Faulted(call))

    def _items(self, name: str, kind: Any) -> list[Any]:
        items = self.listing(name)
        for item in items:
            if not isinstance(item, kind):
                names = " or ".join(each.__name__ for each in get_args(kind) or [kind])
                raise _wrong_type(name, f"items of kvproof.{names}", item)
        return items


def _scribble(values: Sequence[int]) -> None:
    """Overwrite a list that a call was given, which a target that copies it will not notice."""
    assert isinstance(values, list)
    values[:] = [_SCRIBBLE] * len(values)


def _count_references(root: object) -> int:
    """Count the references that `root` keeps alive, leaving out code and what only it reaches."""
    code = (type, ModuleType, FunctionType, CodeType)
    seen = {id(root): root}
    stack = [root]
    total = 0
    while stack:
        referents = gc.get_referents(stack.pop())
        total += len(referents)
        for item in referents:
            # `isinstance` could run the target's own `__class__`.
            if id(item) not in seen and not issubclass(type(item), code):
                seen[id(item)] = item
                stack.append(item)
    return total


def _as_int(name: str, answer: Any, expected: str) -> int:
    if isinstance(answer, bool) or not hasattr(answer, "__index__"):
        raise _wrong_type(name, expected, answer)
    return operator.index(answer)


def _as_bool(name: str, answer: object) -> bool:
    if answer not in (True, False):
        raise _wrong_type(name, "True, or False to refuse", answer)
    return bool(answer)


def _wrong_type(name: str, expected: str, answer: object) -> UsageError:
    return UsageError(f"the adapter's {name} gave {answer!r:.80}, but it must return {expected}")
