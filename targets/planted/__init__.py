"""Planted bugs: each is a small override of the plain cache, with one known kind of flaw."""

from collections.abc import Mapping

from kvproof.reference.target import Target
from kvproof.targets.plain import RULES
from kvproof.targets.planted.catalogue import BUGS

__all__ = [
    "BUGS",
    "VARIANTS",
    "events",
    "groups",
    "keys",
    "lifecycle",
    "load",
    "missing",
    "scheduling",
    "tiers",
    "trees",
]

VARIANTS = {name: bug.flaw for name, bug in BUGS.items()}


def missing() -> None:
    return None


def load(variant: str, options: Mapping[str, str]) -> Target:
    return BUGS[variant].target(RULES)
