"""Make guarded calls on a target, check the types of their results, and mirror them on the spec."""

import operator
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, get_args

from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.cases.violation import Violation
from kvproof.harness.execution.faults import Failpoints
from kvproof.harness.isolation.guard import CONSTRUCTOR, Guard, is_injected
from kvproof.harness.properties.exactness import check_result
from kvproof.reference.cache import SpecCache
from kvproof.reference.contracts import CAPABILITIES
from kvproof.reference.target import Rules, UsageError
from kvproof.reference.vocabulary import Config

_SCRIBBLE = 99


def methods_of(contract: type) -> list[str]:
    return [name for name in vars(contract) if not name.startswith("_")]


@lru_cache(maxsize=64)
def capabilities_of(cache_type: type) -> frozenset[str]:
    return frozenset(
        name
        for name, protocol in CAPABILITIES.items()
        if all(callable(getattr(cache_type, method, None)) for method in methods_of(protocol))
    )


def _slot_ends(config: Config, rules: Rules) -> list[int]:
    extra = sys.maxsize if rules.extra_blocks is None else rules.extra_blocks
    pools = [sum(config.capacities) if rules.shared_pool else own for own in config.capacities]
    return [(blocks + extra) * config.block_size for blocks in pools]


class Calls:
    def __init__(
        self, build: Callable[[Config], object], rules: Rules, config: Config, guard: Guard
    ) -> None:
        self._build = build
        self._rules = rules
        self._config = config
        self._guard = guard
        self._slot_ends = _slot_ends(config, rules)
        self.cache: Any = self.build()
        self.has = capabilities_of(type(self.cache))  # type: ignore[arg-type]
        self.failpoints = Failpoints()
        self.disk_is_damaged = False
        if "faults" in self.has:
            self.call("set_failpoint", self.failpoints)
        self.restart_spec()

    def build(self) -> object:
        return self._guard.call(CONSTRUCTOR, self._build, self._config)

    def restart_spec(self) -> None:
        """Call it when the cache is empty."""
        config = self._config
        kinds = [group.kind for group in config.groups]
        is_plain = kinds == ["full"] and not config.host_blocks + config.disk_blocks
        self.spec = SpecCache(config) if self._rules.exact and is_plain else None

    def call(self, name: str, *args: object) -> Any:
        return self._guard.call(name, getattr(self.cache, name), *args)

    def listing(self, name: str, *args: object) -> list[Any]:
        """Like `call`, for a result that may be lazy, an array or a tensor."""
        result = self.call(name, *args)
        if type(result) is list:
            return result
        if not hasattr(result, "__iter__"):
            raise _wrong_type(name, "a sequence", result)
        return self._guard.call(name, getattr(result, "tolist", None) or (lambda: list(result)))

    def slots(self, request: str, group: int, length: int) -> list[int]:
        slots = self.listing("slots", request, group)[:length]
        if slots and type(slots[-1]) is not int:
            slots = [_as_int("slots", slot, "integers") for slot in slots]
        self.check_in_pool(request, group, max(slots, default=0))
        return slots + [-1] * (length - len(slots))

    def check_in_pool(self, request: str, group: int, slot: int) -> None:
        if slot >= self._slot_ends[group]:
            message = (
                f"{request} has slot {slot}, but the pool's last is {self._slot_ends[group] - 1};"
                " if it has more blocks than the config gives, declare Rules(extra_blocks=...)"
            )
            raise Violation("right-kv", "slot outside the pool", message)

    def items(self, name: str, kind: Any) -> list[Any]:
        """Like `listing`, for items that must be of one of the vocabulary's types."""
        items = self.listing(name)
        for item in items:
            if not isinstance(item, kind):
                names = (each.__name__ for each in get_args(kind) or [kind])
                raise _wrong_type(name, f"items of kvproof.{' or '.join(names)}", item)
        return items

    def admit(self, request: str, data: PromptData, budget: int) -> int | None:
        prompt = data.build()
        result = self._attempt("admit", request, prompt, budget)
        hit = (
            None
            if result is None
            else _as_int("admit", result, "the number of tokens reused, or None")
        )
        self._scribble(prompt.tokens, prompt.extra_ids)
        if self.spec:
            check_result("admit", hit, self.spec.admit(request, data.build(), budget))
        return hit

    def grow(self, name: str, request: str, tokens: Sequence[int]) -> bool:
        given = list(tokens)
        granted = self._granted(name, request, given)
        self._scribble(given)
        if self.spec:
            check_result(name, granted, getattr(self.spec, name)(request, tokens))
        return granted

    def ask(self, name: str, *args: str) -> bool:
        """Make a call that may refuse."""
        granted = self._granted(name, *args)
        if self.spec:
            expected = getattr(self.spec, name, lambda *_: False)(*args)
            check_result(name, granted, expected)
        return granted

    def tell(self, name: str, *args: object) -> None:
        """Make a call that has no result."""
        (self._attempt if name == "commit" else self.call)(name, *args)
        if self.spec:
            getattr(self.spec, name)(*args)

    def write(self, group: int, slots: Sequence[int], values: Sequence[int]) -> None:
        self.call("write", group, slots, values)

    def read(self, group: int, slots: Sequence[int]) -> Sequence[int]:
        return self.listing("read", group, slots)

    def _granted(self, name: str, *args: object) -> bool:
        result = self.call(name) if name == "clear" else self._attempt(name, *args, failed=False)
        if result not in (True, False):
            raise _wrong_type(name, "True, or False to refuse", result)
        return bool(result)

    def _attempt(self, name: str, *args: object, failed: object = None) -> Any:
        """Make a call that an injected fault may end, which then counts as a refusal."""
        faults = self.failpoints.count
        try:
            return self.call(name, *args)
        except Violation as violation:
            lost = (
                name == "resume"
                and self.disk_is_damaged
                and isinstance(violation.__cause__, OSError)
            )
            if not lost and not is_injected(violation):
                raise
            return failed
        finally:
            if self.failpoints.count != faults:
                self.spec = None  # The spec does not say what a failed call leaves behind.

    def _scribble(self, *inputs: Sequence[int]) -> None:
        for values in inputs if self._rules.copies_inputs else ():
            if isinstance(values, list):
                values[:] = [_SCRIBBLE] * len(values)


def _as_int(name: str, value: Any, expected: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise _wrong_type(name, expected, value)
    return operator.index(value)


def _wrong_type(name: str, expected: str, value: object) -> UsageError:
    return UsageError(f"the adapter's {name} gave {value!r:.80}, but it must return {expected}")
