"""Flaws in the tree itself."""

from kvproof.reference.vocabulary import Config, Marked, Prompt, Scope, Symbols
from kvproof.targets.plain.tree import Node, PlainTree
from kvproof.targets.planted.catalogue import breaks

_CHILDREN_SCANNED_MAX = 8


@breaks("terminates")
class ClearHang(PlainTree):
    """clear spins on a childless root."""

    def clear(self) -> None:
        while self.roots:
            root = next(iter(self.roots.values()))
            for child in list(root.children.values()):
                self.remove_subtree(child)  # The root goes only with its last child.


@breaks("matches-spec")
class ExtraIdsIgnored(PlainTree):
    """A partial match skips the extra token ids."""

    def shared(self, content: Symbols, rest: Symbols) -> int:
        def without_extra_ids(symbols: Symbols) -> Symbols:
            return tuple(
                symbol._replace(extra_id=0) if isinstance(symbol, Marked) else Marked(symbol)
                for symbol in symbols
            )

        length = super().shared(without_extra_ids(content), without_extra_ids(rest))
        return min(length, self.size - 1)  # A whole block is still matched by its true key.


@breaks("matches-spec")
class ShallowMatch(PlainTree):
    """A lookup returns the first valid block, not the deepest."""

    def match(self, prompt: Prompt, partial: bool) -> int:  # noqa: FBT001
        return min(super().match(prompt, partial), self.size)


@breaks("matches-spec")
class WalkStopsEarly(PlainTree):
    """Listing the tree stops at a node with a value."""

    def listed(self, node: Node) -> list[Node]:
        return [] if node.content else super().listed(node)


@breaks("no-crash")
class RecursiveFree(PlainTree):
    """Freeing descendants recurses."""

    def free_below(self, top: Node) -> list[Node]:
        nodes = [top]
        for child in top.children.values():
            nodes += self.free_below(child)
        top.children, top.parent = {}, None
        return nodes


@breaks("matches-spec")
class WideIndexStale(PlainTree):
    """A wide node's index of its children outlives a removal."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.indexed: Node | None = None
        self.index: list[Node] = []

    def child(self, parent: Node, content: Symbols) -> Node:
        self.indexed = None
        return super().child(parent, content)

    def closest(self, scope: Scope, path: list[Node], symbols: Symbols) -> tuple[Node | None, int]:
        if not path or len(path[-1].children) <= _CHILDREN_SCANNED_MAX:
            return super().closest(scope, path, symbols)
        if self.indexed is not path[-1]:
            self.indexed, self.index = path[-1], list(path[-1].children.values())
        rest = symbols[len(path) * self.size :]
        closest = max(self.index, key=lambda child: self.shared(child.content, rest))
        return closest, self.shared(closest.content, rest)
