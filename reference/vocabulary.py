"""The plain data that targets, the spec and the harness exchange."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Literal, NamedTuple

GroupKind = Literal["full", "window", "state"]
Tier = Literal["device", "host", "disk"]

NO_SLOT = -1
"""Stands for a position that has no storage, such as one behind a window."""

STOP_TOKEN = 100
"""Under the Scheduler contract, a request ends when the model samples this token."""


class Scope(NamedTuple):
    """The namespace of reuse. Requests share KV only if every field is equal."""

    lora: str | None = None
    lora_weights: str | None = None
    salt: str | None = None
    extra_key: str | None = None


class Media(NamedTuple):
    """An image or clip whose embeddings replace `length` tokens from `offset` on."""

    digest: str
    offset: int
    length: int


class Marked(NamedTuple):
    """A token whose KV depends on more than its id."""

    token: int
    extra_id: int = 0
    media: tuple[str, int] | None = None  # The item's digest, and the index within it.


Symbol = int | Marked
"""All that the model sees at one position."""

Symbols = tuple[Symbol, ...]
Branches = dict[Symbols, "Branches"]
Snapshot = dict[Scope, Branches]
"""A tree's contents: each scope maps blocks to the blocks that follow them."""


class Prompt(NamedTuple):
    """What a request starts from. `extra_ids` is empty, or has one id per token (0 for none)."""

    tokens: Sequence[int]
    scope: Scope = Scope()
    extra_ids: Sequence[int] = ()
    media: Sequence[Media] = ()
    priority: int = 0

    def symbols(self) -> Symbols:
        """Return everything that the model sees at each position."""
        if not self.extra_ids and not self.media:
            return tuple(self.tokens)
        extra_ids = dict(enumerate(self.extra_ids))
        media = {
            item.offset + index: (item.digest, index)
            for item in self.media
            for index in range(item.length)
        }
        return tuple(
            Marked(token, extra_ids.get(at, 0), media.get(at))
            if extra_ids.get(at) or at in media
            else token
            for at, token in enumerate(self.tokens)
        )


def _require_integers(owner: object, *names: str) -> None:
    for name in names:
        value = getattr(owner, name)
        if isinstance(value, Integral):
            object.__setattr__(owner, name, int(value))  # One of numpy's would overflow.
        elif value:
            raise ValueError(f"{type(owner).__name__}.{name} must be an integer, not {value!r}")


@dataclass(frozen=True)
class Group:
    """Layers that share a lifecycle.

    A token in a `window` group attends to the last `window` positions, itself included, and to
    the first `sinks`. A `state` group keeps one recurrent state per block.
    """

    kind: GroupKind = "full"
    window: int = 0
    sinks: int = 0
    num_blocks: int | None = None  # Replaces the config's `num_blocks` for this group.

    def __post_init__(self) -> None:
        _require_integers(self, "window", "sinks", "num_blocks")
        if self.kind not in ("full", "window", "state"):
            raise ValueError(f"a group is 'full', 'window' or 'state', not {self.kind!r}")
        if self.kind == "window" and (self.window < 2 or self.sinks < 0):
            raise ValueError("a window group needs window >= 2 and sinks >= 0")
        if self.kind != "window" and (self.window or self.sinks):
            raise ValueError(f"a {self.kind} group has no window and no sinks")
        if self.num_blocks is not None and self.num_blocks < 1:
            raise ValueError("a group needs num_blocks >= 1")


@dataclass(frozen=True)
class Config:
    """The shape of a cache. Block counts are per group."""

    block_size: int
    num_blocks: int
    groups: tuple[Group, ...] = (Group(),)
    host_blocks: int = 0
    disk_blocks: int = 0
    partial_reuse: bool = False
    events: bool = False
    options: Mapping[str, bool | int | str] = field(default_factory=dict)  # See `Rules.options`.

    def __post_init__(self) -> None:
        _require_integers(self, "block_size", "num_blocks", "host_blocks", "disk_blocks")
        if self.block_size < 1 or self.num_blocks < 1 or not self.groups:
            raise ValueError("a config needs block_size >= 1, num_blocks >= 1 and a group")
        if self.host_blocks < 0 or self.disk_blocks < 0:
            raise ValueError("host_blocks and disk_blocks cannot be negative")

    @property
    def capacities(self) -> tuple[int, ...]:
        """The number of device blocks of each group."""
        return tuple(group.num_blocks or self.num_blocks for group in self.groups)


class Counters(NamedTuple):
    """How many of one pool's blocks are in each state."""

    capacity: int
    free: int
    held: int = 0  # By one request, outside the tree.
    shared: int = 0  # In the tree, with readers.
    cached: int = 0  # In the tree, and evictable.


class Preview(NamedTuple):
    """What admitting a prompt would give now."""

    hit: int  # The tokens that it would reuse, whether or not the rest fits.
    fits: bool


class Link(NamedTuple):
    """A block, and the block that it refers back to."""

    block: int
    state: Literal["free", "held", "tree"]
    predecessor: int | None


class Copy(NamedTuple):
    """An order to copy `length` consecutive slots before the next step computes."""

    source: int
    target: int
    length: int
    group: int = 0
    source_tier: Tier = "device"
    target_tier: Tier = "device"


@dataclass(frozen=True, slots=True)
class Work:
    """One request's part in a step: `count` positions, of which the last `drafts` are drafts."""

    request: str
    start: int | None  # None if only the model can know: where the accepted drafts ended.
    count: int
    slots: Sequence[Sequence[int]]  # By group, as `Cache.slots` gives them.
    samples: bool = True  # False for a chunk that does not end the prompt.
    drafts: int = 0
    pads: bool = False  # The drafts only fill out the batch, and none can be accepted.
    tokens: Sequence[int] | None = None  # All that it knows. Required when it (re)starts.
    inputs: Sequence[int] | None = None  # The ids that the model is fed. Below 0 if not yet known.


@dataclass(frozen=True, slots=True)
class Plan:
    """What a scheduler has decided for one step."""

    work: Sequence[Work] = ()
    preempted: Sequence[str] = ()  # Since the last plan, whether swapped out or not.
    copies: Sequence[Copy] = ()
    loads: Sequence[Work] = ()  # Positions to fill from outside, which may take many steps.
    overlaps: bool = False  # The next step is scheduled before this one completes.


class Entry(NamedTuple):
    """One reusable block, as a cache-aware router knows it."""

    key: bytes | int
    group: int = 0
    tier: Tier = "device"


@dataclass(frozen=True, slots=True)
class Stored:
    """A block became reusable. `parent` is the key of the block before it.

    With no `tokens`, the event says nothing of the block's contents or its parent.
    """

    entry: Entry
    parent: bytes | int | None
    tokens: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Removed:
    """A block stopped being reusable."""

    entry: Entry


@dataclass(frozen=True, slots=True)
class Cleared:
    """Every block stopped being reusable."""


Event = Stored | Removed | Cleared


class InjectedFault(OSError):
    """What the harness raises at a fault point. A target may absorb it or let it through."""
