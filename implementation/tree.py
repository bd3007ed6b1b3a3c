"""A path-compressed radix tree with one root per scope. Depths count blocks."""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterator
from typing import Generic, Protocol, TypeVar

from kvproof.implementation.keys import (
    TOKEN_BYTES,
    Key,
    Label,
    Marks,
    Pieces,
    label_of,
    make_label,
    marks_between,
    pieces_of,
)
from kvproof.reference.vocabulary import Scope

ValueT = TypeVar("ValueT", bound="Value")


class Value(Protocol):
    """What a node stores for one group. The tree needs only to be able to split it."""

    def split_off(self: ValueT, head: "Node[ValueT]") -> ValueT | None:
        """Give up the part that now belongs to `head`, a new parent, and return it."""


class Node(Generic[ValueT]):
    """The blocks from depth `start` up to `end`, with at most one value per group."""

    __slots__ = (
        "children",
        "data",
        "digests",
        "end",
        "label",
        "marks",
        "order",
        "parent",
        "pins",
        "scope",
        "start",
        "values",
    )

    def __init__(
        self, scope: Scope, start: int, end: int, data: bytearray, marks: Marks, groups: int
    ) -> None:
        self.scope = scope
        self.start = start
        self.end = end
        self.data = data
        self.marks = marks
        self.values: list[ValueT | None] = [None] * groups
        self.parent: Node[ValueT] | None = None  # None for a root, and once detached.
        self.label: Label = b""  # Of its first block. Its parent files it under this.
        self.children: dict[Label, Node[ValueT]] = {}
        self.order: list[Pieces] | None = None  # The children's labels, sorted on first need.
        self.pins = 0  # Requests that will attach below this node.
        self.digests: tuple[bytes, ...] = ()  # One per block, if events are on.

    @property
    def is_unused(self) -> bool:
        """Whether it stores nothing, and no request will attach below it."""
        return not self.pins and not any(self.values)

    def path(self, depth: int = 0) -> "list[Node[ValueT]]":
        """Return this node and its ancestors that end below `depth`, deepest first."""
        nodes = []
        node = self
        while node.parent is not None and node.end > depth:
            nodes.append(node)
            node = node.parent
        return nodes

    def subtree(self) -> "Iterator[Node[ValueT]]":
        """Yield this node and all below it, parents first. The caller may unlink each."""
        stack = [self]
        while stack:
            node = stack.pop()
            stack.extend(node.children.values())
            yield node


class RadixTree(Generic[ValueT]):
    """No walk recurses, and a removed node keeps no link in either direction."""

    def __init__(self, block_size: int, groups: int, discard: Callable[[ValueT], None]) -> None:
        """`discard` receives each value that leaves the tree with its node."""
        self.block_size = block_size
        self.roots: dict[Scope, Node[ValueT]] = {}
        self._groups = groups
        self._discard = discard

    def add_or_get_existing(self, scope: Scope) -> Node[ValueT]:
        """Return the scope's root. A caller that then attaches nothing should `prune` it."""
        root = self.roots.get(scope)
        if root is None:
            root = self.roots[scope] = Node(scope, 0, 0, bytearray(), (), self._groups)
        return root

    def descend(self, node: Node[ValueT], key: Key, limit: int) -> tuple[Node[ValueT], int]:
        """Follow the key from the end of `node` to at most depth `limit`.

        Return the last node entered and the depth reached, which may lie inside that node.
        """
        size = self.block_size
        depth = node.end
        while depth == node.end and depth < limit and node.children:
            child = node.children.get(key.label(depth * size, size))
            if child is None:
                break
            node = child
            if node.end == depth + 1:  # It is one block, so its label has matched all of it.
                depth += 1
            else:
                depth += key.shared_with(node.data, node.marks, depth * size, size)
        return node, depth if depth < limit else limit

    def closest_block(
        self, node: Node[ValueT], depth: int, key: Key
    ) -> tuple[Node[ValueT] | None, int]:
        """Of the blocks that follow `depth` in `node`, find the one most like the key's own.

        Return the node that holds it, and how many leading tokens the two share.
        """
        start, stride = depth * self.block_size, self.block_size * TOKEN_BYTES
        holders = [node]
        if depth == node.end:
            if node.order is None:
                node.order = sorted(map(pieces_of, node.children))
            # In sorted order, the closest label is one of the two beside the key's own.
            at = bisect_left(node.order, pieces_of(key.label(start, self.block_size)))
            beside = node.order[max(at - 1, 0) : at + 1]
            holders = [node.children[label_of(pieces)] for pieces in beside]
        best, best_shared = None, 0
        for holder in holders:
            offset = (depth - holder.start) * stride
            marks = marks_between(holder.marks, start, start + self.block_size)
            shared = key.shared_with(holder.data[offset : offset + stride], marks, start)
            if shared > best_shared:
                best, best_shared = holder, shared
        return best, best_shared

    def attach(self, node: Node[ValueT], key: Key, depth: int) -> Node[ValueT]:
        """Make the key's path below `node` reach `depth`, and return the node that ends there.

        The key gives up the tokens of a new node.
        """
        size = self.block_size
        while node.end < depth:
            start, end = node.end * size, depth * size
            label = key.label(start, size)
            if label not in node.children:
                marks = marks_between(key.marks, start, end) if key.marks else ()
                data = key.give_up(start, end)
                leaf: Node[ValueT] = Node(node.scope, node.end, depth, data, marks, self._groups)
                self._link(node, label, leaf)
                return leaf
            # The tree has the next block already, so this goes at least one deeper.
            node = self.cut(*self.descend(node, key, depth))
            if node.parent is not None:
                self._merge(node.parent)  # A split can leave a head with no values.
        return node

    def cut(self, node: Node[ValueT], depth: int) -> Node[ValueT]:
        """Return the node that ends at `depth` on the path to `node`, splitting one if need be.

        A split node stays the tail, so a reference to the end of a node is never invalidated.
        """
        while node.parent is not None and depth <= node.start:
            node = node.parent
        parent = node.parent
        if parent is None or depth == node.end:
            return node
        # How many of the node's blocks, bytes and marks go to its new head.
        blocks = depth - node.start
        offset = blocks * self.block_size * TOKEN_BYTES
        head: Node[ValueT] = Node(node.scope, node.start, depth, node.data[:offset], (), 0)
        if node.marks:
            marks = bisect_left(node.marks, (depth * self.block_size,))
            head.marks, node.marks = node.marks[:marks], node.marks[marks:]
        if node.digests:
            head.digests, node.digests = node.digests[:blocks], node.digests[blocks:]
        for value in node.values:  # The head was built for 0 groups, to get the node's.
            head.values.append(value.split_off(head) if value else None)
        head.parent, head.label = parent, node.label
        parent.children[head.label] = head
        node.start = depth
        del node.data[:offset]
        block = bytes(node.data[: self.block_size * TOKEN_BYTES])
        label = make_label(block, node.marks, depth * self.block_size) if node.marks else block
        self._link(head, label, node)
        return head

    def lengthen(self, leaf: Node[ValueT], key: Key, depth: int) -> None:
        """Make a leaf on the key's path reach `depth`. Its values are the caller's to adjust."""
        start, end = leaf.end * self.block_size, depth * self.block_size
        leaf.data += key.give_up(start, end)
        if key.marks:
            leaf.marks += marks_between(key.marks, start, end)
        leaf.end = depth

    def shorten(self, leaf: Node[ValueT], depth: int) -> None:
        """Make a leaf end at `depth`, inside it. Its values are the caller's to adjust."""
        del leaf.data[(depth - leaf.start) * self.block_size * TOKEN_BYTES :]
        if leaf.marks:
            leaf.marks = marks_between(leaf.marks, 0, depth * self.block_size)
        leaf.end = depth

    def remove_subtree(self, node: Node[ValueT]) -> None:
        """Remove a node and all below it, then prune upward."""
        parent = node.parent
        self._drop(node)
        if parent is not None:
            self.prune(parent)

    def prune(self, node: Node[ValueT]) -> None:
        """Remove an unused leaf, and each ancestor that this leaves as one, up to the root."""
        while not (node.pins or any(node.values)):
            parent = node.parent
            if node.children:
                if parent is not None:
                    self._merge(node)
                    self._merge(parent)
                return
            self._detach(node)
            if parent is None:
                return
            node = parent

    def clear(self) -> None:
        """Remove every root, and discard every value."""
        # Each pass removes a root itself, so a childless root cannot stall the loop.
        for root in list(self.roots.values()):
            self._drop(root)

    def _drop(self, top: Node[ValueT]) -> None:
        self._detach(top)
        nodes = top.subtree() if top.children else (top,)  # A leaf is spared the generator.
        for node in nodes:
            for value in node.values:
                if value is not None:
                    self._discard(value)
            node.parent = node.order = None
            node.children.clear()

    def _detach(self, node: Node[ValueT]) -> None:
        """Cut the edge above a node. Pruning and teardown both remove roots here, and only here."""
        parent = node.parent
        if parent is None:
            del self.roots[node.scope]
            return
        del parent.children[node.label]
        if parent.order is not None:
            del parent.order[bisect_left(parent.order, pieces_of(node.label))]
        node.parent = None

    def _link(self, parent: Node[ValueT], label: Label, node: Node[ValueT]) -> None:
        node.parent, node.label = parent, label
        parent.children[label] = node
        if parent.order is not None:
            insort(parent.order, pieces_of(label))

    def _merge(self, upper: Node[ValueT]) -> None:
        """Fold an unused node into an only child with no values, so such nodes stay bounded."""
        if upper.parent is None or not upper.is_unused or len(upper.children) != 1:
            return
        (lower,) = upper.children.values()
        if not any(lower.values):
            lower.start, lower.parent, lower.label = upper.start, upper.parent, upper.label
            lower.data = upper.data + lower.data
            lower.marks = upper.marks + lower.marks
            lower.digests = upper.digests + lower.digests
            upper.parent.children[upper.label] = lower
            upper.parent = None
            upper.children.clear()
