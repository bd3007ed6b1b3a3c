"""A trie with one node for each block."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from kvproof.reference.vocabulary import Branches, Config, Prompt, Scope, Snapshot, Symbols


@dataclass(eq=False, repr=False)
class Node:
    """One block's place in the tree. A root has no content, and its number is 0."""

    key: Hashable  # What its parent files it under.
    content: Symbols = ()
    parent: "Node | None" = None
    number: int = 0  # Never reused, so events can name the block by it.
    children: "dict[Hashable, Node]" = field(default_factory=dict)
    values: dict[int, Any] = field(default_factory=dict)  # A block for each group, in a cache.


class PlainTree:
    """A Tree, and the plain cache's index. It stores only whole blocks."""

    def __init__(self, config: Config) -> None:
        self.size = config.block_size
        self.roots: dict[Hashable, Node] = {}
        self.numbers = count(1)

    def add_or_get_existing(self, scope: Scope) -> Node:
        key = self.scope_key(scope)
        return self.roots.setdefault(key, Node(key))

    def attach(self, root: Any, prompt: Prompt) -> None:
        node = root
        for content in self.whole_blocks(prompt.symbols()):
            node = self.child(node, content)

    def match(self, prompt: Prompt, partial: bool) -> int:  # noqa: FBT001
        symbols = prompt.symbols()
        path = self.walk(prompt.scope, symbols)
        whole = len(path) * self.size
        if not partial:
            return whole
        _, part = self.closest(prompt.scope, path, symbols)
        return whole + part

    def remove(self, prompt: Prompt) -> None:
        self.remove_subtree(self.walk(prompt.scope, prompt.symbols())[-1])

    def clear(self) -> None:
        while self.roots:
            _, root = self.roots.popitem()
            self.free_below(root)

    def snapshot(self) -> Snapshot:
        snapshot: dict[Any, Branches] = {key: {} for key in self.roots}
        stack = [(root, snapshot[key]) for key, root in self.roots.items()]
        while stack:
            node, branches = stack.pop()
            stack += [
                (child, branches.setdefault(child.content, {})) for child in self.listed(node)
            ]
        return snapshot

    def scope_key(self, scope: Scope) -> Hashable:
        """Return what a root is filed under. Scopes with equal keys share their blocks."""
        return scope

    def block_key(self, content: Symbols) -> Hashable:
        """Return what a block is filed under. Siblings with equal keys are one block."""
        return content

    def whole_blocks(self, symbols: Symbols) -> list[Symbols]:
        """Cut a sequence into blocks, leaving out a short one at its end."""
        return [
            symbols[end - self.size : end] for end in range(self.size, len(symbols) + 1, self.size)
        ]

    def listed(self, node: Node) -> list[Node]:
        """Return the children that a snapshot goes on to."""
        return list(node.children.values())

    def child(self, parent: Node, content: Symbols) -> Node:
        """Return the parent's child with this content, adding it if there is none."""
        is_attached = parent.parent is not None or self.roots.get(parent.key) is parent
        assert is_attached, "the parent is not in the tree"
        key = self.block_key(content)
        if key not in parent.children:
            parent.children[key] = Node(key, content, parent, next(self.numbers))
        return parent.children[key]

    def walk(self, scope: Scope, symbols: Symbols) -> list[Node]:
        """Return the nodes of the longest stored prefix, without the root."""
        node = self.roots.get(self.scope_key(scope))
        if node is None:
            return []
        path = []
        for content in self.whole_blocks(symbols):
            node = node.children.get(self.block_key(content))
            if node is None:
                break
            path.append(node)
        return path

    def closest(self, scope: Scope, path: list[Node], symbols: Symbols) -> tuple[Node | None, int]:
        """Return the block after `path` that shares the most with what follows it."""
        parent = path[-1] if path else self.roots.get(self.scope_key(scope))
        if parent is None or not parent.children:
            return None, 0
        rest = symbols[len(path) * self.size :]
        shared = {child: self.shared(child.content, rest) for child in parent.children.values()}
        closest = max(shared, key=lambda child: shared[child])
        return closest, shared[closest]

    def shared(self, content: Symbols, rest: Symbols) -> int:
        """Return how many leading symbols a block has in common with the rest of a prompt."""
        length = 0
        while length < min(len(content), len(rest)) and content[length] == rest[length]:
            length += 1
        return length

    def remove_subtree(self, node: Node) -> list[Node]:
        """Remove a node and all below it, and return them. A root goes with its last child."""
        parent, node.parent = node.parent, None
        assert parent is not None
        del parent.children[node.key]
        if parent.parent is None and not parent.children:
            del self.roots[parent.key]
        return self.free_below(node)

    def free_below(self, top: Node) -> list[Node]:
        """Unlink a node and all below it, and return them, parents first."""
        nodes = [top]
        for node in nodes:  # The list grows as it is walked, so nothing recurses.
            nodes += node.children.values()
            node.children, node.parent = {}, None
        return nodes
