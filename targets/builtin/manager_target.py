"""kvproof's own bookkeeping, with no tensors: the harness makes the copies that it orders."""

from collections.abc import Mapping

from kvproof.reference.target import Target
from kvproof.targets.builtin import RULES


def missing() -> str | None:
    """Return no reason: it needs nothing to be installed."""
    return None


def load(variant: str, options: Mapping[str, str]) -> Target:
    """Return the bare `BlockManager` as a Cache."""
    from kvproof.targets.builtin.manager import BareManager  # numpy is slow to import.

    return Target(cache=BareManager, rules=RULES, sources=("kvproof.implementation",))
