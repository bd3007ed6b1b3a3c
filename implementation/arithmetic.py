"""Block, window and prefix arithmetic, as pure functions that can be proved."""

from collections.abc import Iterator, Sequence


def blocks_for(tokens: int, block_size: int) -> int:
    """Return how many blocks hold this many tokens."""
    return -(-tokens // block_size)  # Division, rounded up.


def first_window_block(computed: int, window: int, block_size: int) -> int:
    """Return the first block, sinks apart, that a request still reads after `computed` tokens."""
    return (computed + 1 - window) // block_size if computed >= window else 0


def next_slide(first_block: int, window: int, block_size: int) -> int:
    """Return the number of computed tokens at which the window leaves `first_block`."""
    return (first_block + 1) * block_size + window - 1


def victim_length(run_length: int, missing: int, room_below: int) -> int:
    """Return how many blocks to evict from a run's tail, given the room in the next tier down."""
    length = run_length if run_length < missing else missing
    return room_below if 0 < room_below < length else length


def stretches(sources: Sequence[int], targets: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Yield (source, target, count) for each stretch that is consecutive on both sides."""
    first = 0
    for at in range(1, len(sources) + 1):
        if (
            at == len(sources)
            or sources[at] != sources[at - 1] + 1
            or targets[at] != targets[at - 1] + 1
        ):
            yield sources[first], targets[first], at - first
            first = at


def common_prefix(run: bytes | bytearray, data: bytes | bytearray, offset: int, unit: int) -> int:
    """Return how many leading units of `run`, each so many bytes, stand in `data` at `offset`."""
    low, high = 0, len(run) // unit
    if data.startswith(run, offset):
        return high
    # The first `low` units are equal, and the first `high` are not.
    while high - low > 1:
        middle = (low + high) // 2
        if data.startswith(run[low * unit : middle * unit], offset + low * unit):
            low = middle
        else:
            high = middle
    return low
