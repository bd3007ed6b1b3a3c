"""Find the deepest prefix that every group can serve."""

from collections.abc import Sequence

from kvproof.implementation.allocator import Run
from kvproof.implementation.arithmetic import blocks_for, first_window_block
from kvproof.implementation.tree import Node
from kvproof.reference.vocabulary import Group


def servable_depth(node: Node[Run], depth: int, groups: Sequence[Group], block_size: int) -> int:
    """Return the deepest usable boundary on the path that ends inside `node`, at `depth`.

    One pass decides all groups at once, so that no group's answer shortens another's in rounds.
    Full attention needs no check, since a node never outlives that value.
    """
    best = 0
    gap_ends = [0] * len(groups)  # By group: the end of the deepest node so far with no value.
    for step in reversed(node.path()):
        end = min(step.end, depth)
        servable = True
        for index, group in enumerate(groups):
            present = step.values[index] is not None
            if group.kind == "state":
                if not present or end != step.end:  # A state exists only at its node's end.
                    servable = False
            elif group.kind == "window":
                if not present:
                    if step.start < blocks_for(group.sinks, block_size):
                        return best  # Every deeper hit would read these sinks.
                    gap_ends[index] = step.end
                first = first_window_block(end * block_size, group.window, block_size)
                if gap_ends[index] > first:  # The window reaches back into a gap.
                    servable = False
        if servable:
            best = end
    return best
