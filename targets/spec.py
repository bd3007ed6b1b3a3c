"""The executable spec itself, as a known-good target."""

import sys
from collections.abc import Mapping

from kvproof.reference.cache import SpecCache
from kvproof.reference.target import Rules, Target
from kvproof.reference.tree import SpecTree
from kvproof.reference.vocabulary import Scope

RULES = Rules(
    scope_fields=Scope._fields,
    extra_ids=True,
    media=True,
    priorities=True,
    token_max=2**32 - 1,
    block_sizes=(1, 2, 3, 4, 8),
    partial_reuse=True,
    abandons=True,
    clears_while_busy=True,
    copies_inputs=True,
    short_blocks=True,
    live_requests_max=sys.maxsize,
    eviction_surplus=0,
    evicts_lru=True,
)


def missing() -> str | None:
    """Return no reason: it needs nothing to be installed."""
    return None


def load(variant: str, options: Mapping[str, str]) -> Target:
    """Return the spec as a Cache and a Tree."""
    sources = (SpecCache.__module__, SpecTree.__module__)
    return Target(cache=SpecCache, tree=SpecTree, rules=RULES, sources=sources)
