"""The list of planted bugs, which each of them joins as it is defined."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from kvproof.reference.target import Rules, Target
from kvproof.targets.plain import SOURCES
from kvproof.targets.plain.scheduler import PlainScheduler
from kvproof.targets.plain.tree import PlainTree

T = TypeVar("T", bound=type)


class Bug(NamedTuple):
    """A planted bug: its class, and the sentence that `kvproof targets` lists it with."""

    factory: type[Any]
    flaw: str
    properties: tuple[str, ...]  # Tests expect one of these. The search never sees them.

    def target(self, rules: Rules) -> Target:
        """Return a target with only the contract that the bug's class serves."""
        sources = (*SOURCES, self.factory.__module__)
        if issubclass(self.factory, PlainTree):
            return Target(tree=self.factory, rules=rules, sources=sources)
        if issubclass(self.factory, PlainScheduler):
            return Target(scheduler=self.factory, rules=rules, sources=sources)
        return Target(cache=self.factory, rules=rules, sources=sources)


BUGS: dict[str, Bug] = {}


def breaks(*properties: str) -> Callable[[T], T]:
    """Register `ClearHang` as `clear-hang`, with its docstring as the flaw."""

    def register(factory: T) -> T:
        words = re.findall(r"[A-Z][^A-Z]*", factory.__name__)
        name = "-".join(words).lower()
        BUGS[name] = Bug(factory, factory.__doc__ or "", properties)
        return factory

    return register
