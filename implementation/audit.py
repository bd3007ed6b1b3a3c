"""Recount everything that the bookkeeping tracks as it goes, and compare."""

from collections import Counter
from collections.abc import Collection, Iterator

from kvproof.implementation.allocator import Allocator, Run
from kvproof.implementation.keys import TOKEN_BYTES, pieces_of
from kvproof.implementation.request import Request
from kvproof.implementation.store import Store
from kvproof.implementation.tree import Node
from kvproof.reference.vocabulary import Counters


def find_flaws(store: Store, requests: Collection[Request]) -> Iterator[str]:
    """Describe each way in which the tree or a pool disagrees with the live requests."""
    pins = Counter(request.tip for request in requests)
    readers: Counter[Run] = Counter()
    held: dict[Allocator, list[int]] = {allocator: [] for allocator in store.allocators}
    for request in requests:
        if request.parked is not None:
            for allocator, blocks in request.parked:
                held[allocator] += blocks
        else:
            for table, shared in zip(request.tables, request.shared_runs(), strict=True):
                held[table.device] += table.blocks_from(request.published)
                readers.update(shared)

    seen: set[Node[Run]] = set()
    runs: list[Run] = []
    for root in store.tree.roots.values():
        for node in root.subtree():
            if node in seen:
                yield f"the node at depth {node.start} can be reached twice"
                return
            seen.add(node)
            runs += filter(None, node.values)
            for flaw in _node_flaws(store, node, pins[node], readers):
                yield f"the node at depth {node.start} {flaw}"
    for allocator, own in held.items():
        its_runs = [run for run in runs if run.allocator is allocator]
        for flaw in _pool_flaws(allocator, its_runs, own):
            yield f"pool {allocator.tier}:{allocator.index} {flaw}"


def _node_flaws(store: Store, node: Node[Run], pins: int, readers: Counter[Run]) -> Iterator[str]:
    length = node.end - node.start
    children = node.children
    if len(node.data) != length * store.tree.block_size * TOKEN_BYTES:
        yield "has a key of the wrong length"
    if node.pins != pins:
        yield f"has {node.pins} pins for {pins} requests"
    if any(
        (child.parent, child.label, child.start) != (node, label, node.end)
        for label, child in children.items()
    ):
        yield "has a child that does not point back to it"
    if node.order is not None and node.order != sorted(map(pieces_of, children)):
        yield "has a stale index of its children"
    if node.is_unused and not children:
        yield "was not pruned"
    if node.parent is None:
        return
    if node.is_unused and len(children) == 1 and next(iter(children.values())).is_unused:
        yield "was not merged with its child"
    for run, device in zip(node.values, store.devices, strict=True):
        blocks_expected = 1 if device.group.kind == "state" else length
        if run is None:
            if device.group.kind == "full":
                yield "has no value for full attention"
        elif run.node is not node or len(run.blocks) != blocks_expected:
            yield "has a value of another node"
        elif run.readers != readers[run] or (run.readers and run.allocator is not device):
            yield f"counts {run.readers} readers on {run.allocator.tier}, and has {readers[run]}"


def _pool_flaws(allocator: Allocator, runs: list[Run], held: list[int]) -> Iterator[str]:
    shared = [block for run in runs if run.readers for block in run.blocks]
    cached = [block for run in runs if not run.readers for block in run.blocks]
    if sorted([*allocator.free, *held, *shared, *cached]) != list(range(allocator.capacity)):
        yield "has a block with no owner, or with two"
    counted = Counters(allocator.capacity, len(allocator.free), len(held), len(shared), len(cached))
    if allocator.counters() != counted:
        yield f"reports {allocator.counters()}, and holds {counted}"
    if Counter(allocator.cached_runs()) != Counter(run for run in runs if not run.readers):
        yield "has an eviction queue that differs from its cached runs"
