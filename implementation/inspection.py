"""Read-only views of the tree, in the vocabulary's terms."""

from typing import Any

from kvproof.implementation.keys import NO_MEDIA, Mark, decode_tokens
from kvproof.implementation.store import Store
from kvproof.implementation.tree import RadixTree
from kvproof.reference.vocabulary import Link, Marked, Snapshot, Symbol


def snapshot(tree: RadixTree[Any]) -> Snapshot:
    """Return the tree block by block, undoing its path compression and its marks."""
    size = tree.block_size
    result: Snapshot = {scope: {} for scope in tree.roots}
    stack = [(root, result[scope], Mark(0)) for scope, root in tree.roots.items()]
    while stack:
        node, branches, mark = stack.pop()  # A mark stays in force until the next one.
        marks = {each.position: each for each in node.marks}
        symbols = []
        for position, token in enumerate(decode_tokens(node.data), node.start * size):
            mark = marks.get(position, mark)
            symbols.append(_symbol(token, position, mark))
        for start in range(0, len(symbols), size):
            branches = branches.setdefault(tuple(symbols[start : start + size]), {})
        stack.extend((child, branches, mark) for child in node.children.values())
    return result


def _symbol(token: int, position: int, mark: Mark) -> Symbol:
    if mark.media_offset != NO_MEDIA:
        return Marked(token, mark.extra_id, (mark.media_digest, position - mark.media_offset))
    return Marked(token, mark.extra_id) if mark.extra_id else token


def count_nodes(tree: RadixTree[Any]) -> dict[str, int]:
    """Count the nodes below the roots, and those of them that store nothing."""
    nodes = [node for root in tree.roots.values() for node in root.subtree() if node is not root]
    valueless = [node for node in nodes if not any(node.values)]
    return {"nodes": len(nodes), "valueless_nodes": len(valueless)}


def links(store: Store) -> list[Link]:
    """List the first group's device blocks. Only the tree knows a block's predecessor."""
    device = store.devices[0]
    found = {block: Link(block, "held", None) for block in range(device.capacity)}
    found.update((block, Link(block, "free", None)) for block in device.free)
    for run in store.runs():
        if run.allocator is device and run.node.parent is not None:
            above = run.node.parent.values[0]
            previous = above.blocks[-1] if above and above.allocator is device else None
            for block in run.blocks:
                found[block] = Link(block, "tree", previous)
                previous = block
    return list(found.values())
