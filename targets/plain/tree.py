"""A trie with one node for each block."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import count, takewhile
from typing import Any

from kvproof.reference.vocabulary import Branches, Config, Prompt, Scope, Snapshot, Symbols


@dataclass(eq=False, repr=False)
class Node:
    key: Hashable
    content: Symbols = ()
    parent: "Node | None" = None
    number: int = 0
    children: "dict[Hashable, Node]" = field(default_factory=dict)
    values: dict[int, Any] = field(default_factory=dict)  # A block for each group, in a cache.


class PlainTree:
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

    def match(self, prompt: Prompt, partial: bool) -> int:
        symbols = prompt.symbols()
        path = self.walk(prompt.scope, symbols)
        part = self.closest(prompt.scope, path, symbols)[1] if partial else 0
        return len(path) * self.size + part

    def remove(self, prompt: Prompt) -> None:
        self.remove_subtree(self.walk(prompt.scope, prompt.symbols())[-1])

    def clear(self) -> None:
        while self.roots:
            self.free_below(self.roots.popitem()[1])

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
        return scope

    def block_key(self, content: Symbols) -> Hashable:
        return content

    def whole_blocks(self, symbols: Symbols) -> list[Symbols]:
        return [
            symbols[end - self.size : end] for end in range(self.size, len(symbols) + 1, self.size)
        ]

    def listed(self, node: Node) -> list[Node]:
        return list(node.children.values())

    def child(self, parent: Node, content: Symbols) -> Node:
        assert parent.parent or self.roots.get(parent.key) is parent, (
            "the parent is not in the tree"
        )
        key = self.block_key(content)
        if key not in parent.children:
            parent.children[key] = Node(key, content, parent, next(self.numbers))
        return parent.children[key]

    def walk(self, scope: Scope, symbols: Symbols) -> list[Node]:
        node = self.roots.get(self.scope_key(scope))
        path = []
        for content in self.whole_blocks(symbols):
            node = node and node.children.get(self.block_key(content))
            if node is None:
                break
            path.append(node)
        return path

    def closest(self, scope: Scope, path: list[Node], symbols: Symbols) -> tuple[Node | None, int]:
        """Return the block after `path` that shares the most with what follows it."""
        parent = path[-1] if path else self.roots.get(self.scope_key(scope))
        rest = symbols[len(path) * self.size :]
        options = [
            (child, self.shared(child.content, rest))
            for child in (parent.children.values() if parent else ())
        ]
        return max(options, key=lambda option: option[1], default=(None, 0))

    def shared(self, content: Symbols, rest: Symbols) -> int:
        return sum(takewhile(bool, (a == b for a, b in zip(content, rest, strict=False))))

    def remove_subtree(self, node: Node) -> list[Node]:
        """Return the nodes that were removed."""
        parent, node.parent = node.parent, None
        assert parent is not None
        del parent.children[node.key]
        if parent.parent is None and not parent.children:
            del self.roots[parent.key]
        return self.free_below(node)

    def free_below(self, top: Node) -> list[Node]:
        nodes = [top]
        for node in nodes:
            nodes += node.children.values()
            node.children, node.parent = {}, None
        return nodes
