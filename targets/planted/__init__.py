"""Planted bugs: each is a small override of the plain cache, with one known kind of flaw."""

from collections.abc import Mapping

from kvproof.reference.target import Target
from kvproof.targets.plain import RULES

# Importing a module is what enters its bugs in the catalogue.
from kvproof.targets.planted import (
    events,
    eviction,
    groups,
    keys,
    lifecycle,
    limits,
    overlap,
    scheduling,
    tiers,
    trees,
)
from kvproof.targets.planted.catalogue import BUGS

__all__ = [
    "BUGS",
    "VARIANTS",
    "events",
    "eviction",
    "groups",
    "keys",
    "lifecycle",
    "limits",
    "load",
    "missing",
    "overlap",
    "scheduling",
    "tiers",
    "trees",
]

VARIANTS = {name: bug.flaw for name, bug in BUGS.items()}


def missing() -> str | None:
    """Return no reason: it needs nothing to be installed."""
    return None


def load(variant: str, options: Mapping[str, str]) -> Target:
    """Return the bug that the variant names, under the plain cache's rules."""
    return BUGS[variant].target(RULES)
