"""Work out what an admission would give, without splitting a node or taking a block."""

from kvproof.implementation.allocator import Allocator, Run
from kvproof.implementation.arithmetic import blocks_for, first_window_block
from kvproof.implementation.tables import state_lengths
from kvproof.implementation.tree import Node


def blocks_to_admit(
    device: Allocator, path: list[Node[Run]], depth: int, end: int, block_size: int
) -> int:
    """Return how many of a group's available blocks it takes to go from a hit on to `end` tokens.

    The hit is the first `depth` blocks of `path`, which lists the deepest node first. A block of
    the hit counts if it has no reader, since it must be on the device and may not be evicted.
    """
    group = device.group
    runs = [node.values[device.index] for node in path]
    if group.kind == "state":
        unread_snapshots = [run for run in runs[:1] if run and not run.readers]
        return len(unread_snapshots) + len(state_lengths(depth * block_size, end, block_size))

    read = [range(depth)]
    if group.kind == "window":
        sinks = min(blocks_for(group.sinks, block_size), depth)
        first = first_window_block(depth * block_size, group.window, block_size)
        read = [range(sinks), range(max(sinks, first), depth)]
    needed = blocks_for(end, block_size) - depth
    for run in runs:
        if run and not run.readers:
            for blocks in read:
                needed += len(
                    range(max(blocks.start, run.node.start), min(blocks.stop, run.node.end))
                )
    return needed
