"""The plain, readable cache that every planted bug overrides."""

import sys
from collections.abc import Mapping

from kvproof.reference.target import Rules, Target
from kvproof.reference.vocabulary import Scope
from kvproof.targets.plain.overlap import OverlappingCache
from kvproof.targets.plain.scheduler import PlainScheduler, token_budget
from kvproof.targets.plain.tree import PlainTree

SOURCES = tuple(
    f"{__name__}.{module}" for module in ("cache", "overlap", "pool", "scheduler", "tree")
)

RULES = Rules(
    scope_fields=Scope._fields,
    extra_ids=True,
    media=True,
    token_max=2**32 - 1,
    layouts=(("full",), ("full", "window"), ("full", "state"), ("full", "window", "state")),
    sinks=True,
    lower_tiers=("host",),
    partial_reuse=True,
    abandons=True,
    clears_while_busy=True,
    copies_inputs=True,
    keeps_windows=True,
    keeps_states=True,
    shared_pool=True,
    token_budget=token_budget,
    live_requests_max=sys.maxsize,
    context_length=sys.maxsize,
    preallocates=0,
    eviction_surplus=0,
    evicts_lru=True,
    overtakes_max=0,
    steps_after_abort=0,
)


def missing() -> str | None:
    """Return no reason: it needs nothing to be installed."""
    return None


def load(variant: str, options: Mapping[str, str]) -> Target:
    """Return the plain cache, with no bug, under all three contracts."""
    return Target(
        cache=OverlappingCache,
        tree=PlainTree,
        scheduler=PlainScheduler,
        rules=RULES,
        sources=SOURCES,
    )
