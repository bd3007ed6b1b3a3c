"""`no-leak` and `bounded`, from what a cache shows of its own books."""

import gc
from collections.abc import Iterable, Mapping
from itertools import pairwise
from types import CodeType, FunctionType, ModuleType

from kvproof.harness.cases.violation import Violation
from kvproof.harness.properties.kv import Reader
from kvproof.reference.vocabulary import Counters, Link


def check_counters(pools: Mapping[str, Counters], after: str, idle: bool, cleared: bool) -> None:
    for name, counters in pools.items():
        capacity, free, held, shared, cached = counters
        if free + held + shared + cached != capacity or min(counters) < 0:
            flaw = "counters do not add up"
        elif idle and held + shared:
            flaw = "blocks are in use with no request live"
        elif cleared and cached:
            message = f"pool {name} still caches {cached} blocks after a clear that succeeded"
            raise Violation("matches-spec", "blocks survive clear", message)
        else:
            continue
        counts = ", ".join(f"{state} {count}" for state, count in counters._asdict().items())
        raise Violation(
            "no-leak", f"{flaw} after {after}", f"after {after}, {flaw} in pool {name}: {counts}"
        )


def check_audit(flaws: Iterable[str]) -> None:
    for flaw in flaws:
        raise Violation("no-leak", "audit", f"the cache's own audit says: {flaw}")


def check_links(links: Iterable[Link], readers: Iterable[Reader], block_size: int) -> None:
    by_block = {link.block: link for link in links}
    in_tree = {block for block, link in by_block.items() if link.state == "tree"}
    for block, state, predecessor in by_block.values():
        if state == "free" and predecessor is not None:
            message = f"block {block} is free, but still links to block {predecessor}"
            raise Violation("bounded", "a free block keeps its link", message)
        if state == "tree" and predecessor is not None and predecessor not in in_tree:
            message = f"block {block} is in the tree, but its predecessor {predecessor} is not"
            raise Violation("bounded", "a tree block links outside the tree", message)
    for reader in readers:
        blocks = [slot // block_size for slot in reader.slots[0][: reader.end : block_size]]
        for previous, block in pairwise(blocks):
            if {previous, block} <= in_tree and by_block[block].predecessor != previous:
                message = (
                    f"block {block} follows block {previous} in {reader.name},"
                    " but does not link to it"
                )
                raise Violation("bounded", "a tree block lost its link", message)


def count_references(root: object) -> int:
    """Count the references that `root` keeps alive, leaving out code and what only it reaches."""
    seen = {id(root): root}
    stack = [root]
    total = 0
    while stack:
        referents = gc.get_referents(stack.pop())
        total += len(referents)
        for item in referents:
            if id(item) not in seen and not issubclass(
                type(item), type | ModuleType | FunctionType | CodeType
            ):
                seen[id(item)] = item
                stack.append(item)
    return total


def check_growth(growth: int, bound: int) -> None:
    if growth > bound:
        message = (
            f"the idle cache holds {growth:,} more references than a new one,"
            f" and its capacity allows {bound:,}"
        )
        raise Violation("bounded", "an idle cache grows", message)
