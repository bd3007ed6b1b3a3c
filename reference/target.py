"""How a cache under test presents itself: its factories, and the rules that it declares."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from kvproof.reference.contracts import Cache, Tree
from kvproof.reference.vocabulary import Config, GroupKind, Tier

Limit = int | Callable[[Config], int] | None
"""A number, a function that gives it for a config, or None if it is not declared."""

FlagEffect = Literal["none", "ignores stop", "no hit", "no output"]
"""What a flag changes for its request: no token stops it, it is owed no hit, or no output."""


@dataclass(frozen=True, kw_only=True)
class Rules:
    """What a target supports, and its choices where correct caches differ."""

    # What the harness may draw.
    scope_fields: tuple[str, ...] = ()
    extra_ids: bool = False
    media: bool = False
    priorities: bool = False
    token_max: int = 2**31 - 1
    block_sizes: tuple[int, ...] = (1, 2, 3, 4)
    state_block_sizes: tuple[int, ...] | None = None  # If a state group allows only some.
    layouts: tuple[tuple[GroupKind, ...], ...] = (("full",),)
    sinks: bool = False
    small_window_pools: bool = False  # A window group may have fewer blocks than the others.
    lower_tiers: tuple[Tier, ...] = ()
    partial_reuse: bool = False
    takes_arrays: bool = False  # A trace may give it tokens as a numpy array, and not a list.
    chunked_prefill: bool = True
    fault_points: tuple[str, ...] = ()
    options: Mapping[str, tuple[bool | int | str, ...]] = field(default_factory=dict)
    request_flags: Mapping[str, FlagEffect] = field(default_factory=dict)  # With an own loop.
    must_reach: tuple[str, ...] = ()  # Further counts in `reached` that a pass needs.

    # Which calls its scheduler can make.
    abandons: bool = False  # Release a request between its admission and its step.
    clears_while_busy: bool = False
    aligns_state_chunks: bool = False  # With states, a chunk that starts mid-block ends with it.

    # What it promises.
    exact: bool = False  # With one full group on one tier, it does just what the spec does.
    copies_inputs: bool = False
    hit_margin: int = 1  # A hit may stop this many tokens short of the prompt's end.
    publishes_at: Literal["commit", "release"] = "commit"
    evicts_early: bool = False  # It may evict while empty blocks remain, so it owes no hit.
    keeps_windows: bool = False  # Blocks that slid out of a window stay reusable.
    keeps_states: bool = False  # The last block boundary of each step keeps its state.
    # Short of those two: where it keeps a window, and a state if a step ended just there.
    keeps_checkpoints: tuple[Literal["prompt", "request"], ...] = ()
    frees_windows_at: Literal["commit", "next step", "release"] = "commit"
    shared_pool: bool = False  # All groups draw on one pool, with one range of slots.
    keeps_slots: bool = False  # A scheduler never moves the slots of a request that is running.
    headroom_blocks: int = 0  # Of the config's blocks, those that it may hold back.
    extra_blocks: int | None = 0  # Block ids past the config's. None if slots index no pool.
    states_per_request: int = 3  # The most blocks of a state group that one request holds.
    references_per_token: int = 100  # Bounds an idle cache's growth, per token of capacity.
    ring_windows: bool = False  # A step reads its window first, and then writes over the oldest.

    # Its limits. What depends on one goes unchecked until it is declared.
    token_budget: Limit = None  # The most positions that a scheduler computes in one step.
    context_length: Limit = None  # The most tokens of one request, generated ones included.
    live_requests_max: Limit = None  # The most requests that hold blocks at once.
    preallocates: Limit = None  # Tokens past those it knows, for which a request may hold blocks.

    # Its policies, which also go unchecked until they are declared.
    evicts_lru: bool = False  # Least recently released first, and of one release the deepest.
    renews_nodes: bool = False  # A hit on part of a tree's node makes all of that node recent.
    favours_old_blocks: bool = False  # As LFU does, so a full lower tier may keep nothing new.
    eviction_surplus: Limit = None  # The most blocks that it evicts beyond those it needs.
    preemption_reserve: int = 0  # When it preempts, it may free this many tokens for each request.
    sheds_requests: bool = False  # Short of room, it may end one request to go on with another.
    offloads: bool = False  # What it evicts moves down a tier, and only the last tier drops.
    overtakes_max: Limit = None  # How many later requests may start while an earlier one waits.
    steps_after_abort: Limit = None  # In how many an aborted request may still be sampled.

    # If some of the rules above depend on the config: a function that returns those, by name.
    for_config: Callable[[Config], Mapping[str, object]] | None = None

    # Trees only.
    short_blocks: bool = False  # A path's last block may be short, until a longer one covers it.
    partial_match_children_max: int | None = None  # Past this, a match may stay whole-block.


@dataclass(frozen=True, kw_only=True)
class Target:
    """A cache under test. Each factory builds a fresh, empty instance for one case."""

    cache: Callable[[Config], Cache] | None = None
    tree: Callable[[Config], Tree] | None = None
    # A `Scheduler`, which may lack its optional methods or have a loop of its own.
    scheduler: Callable[[Config], Any] | None = None
    rules: Rules = Rules()
    versions: Mapping[str, str] = field(default_factory=dict)  # Printed at the start of a run.
    notices: tuple[str, ...] = ()  # Printed at the end of a run. They do not bear on its verdict.
    sources: tuple[str, ...] = ()  # Modules or packages, for `--coverage` and a guided search.


class UsageError(Exception):
    """Bad usage, bad input or a broken adapter. The message says where, why and what to do."""
