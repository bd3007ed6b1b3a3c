"""The spec of one block's life, and of which positions a step reads."""

from kvproof.reference.vocabulary import Group

FREE, HELD, SHARED, CACHED = "free", "held", "shared", "cached"


def block_state(in_tree: bool, readers: int) -> str:  # noqa: FBT001
    """Name the state of a block."""
    if in_tree:
        return SHARED if readers > 0 else CACHED
    return HELD if readers > 0 else FREE


def is_legal(before: str, after: str) -> bool:
    """Say whether one action on a block may take it from one state to the other."""
    return (before, after) in (
        (FREE, HELD),  # Allocate.
        (HELD, FREE),  # Release a block that never reached the tree.
        (HELD, SHARED),  # Commit.
        (SHARED, SHARED),  # Gain a reader, or lose one that is not the last.
        (SHARED, CACHED),  # Lose the last reader.
        (CACHED, SHARED),  # Hit.
        (CACHED, FREE),  # Evict.
    )


def blocks_needed(tokens: int, block_size: int) -> int:
    """Return how many blocks hold this many tokens."""
    return (tokens + block_size - 1) // block_size


def window_start(position: int, window: int) -> int:
    """Return the first position, sinks apart, that the token at `position` attends to."""
    return max(0, position - window + 1)


def positions_read(group: Group, start: int, end: int) -> list[range]:
    """Return the positions below `end` that attention reads for tokens from `start` on."""
    first = window_start(start, group.window) if group.kind == "window" else 0
    if first > 0 and group.sinks:
        return [range(min(group.sinks, first)), range(first, end)]
    return [range(first, end)]
