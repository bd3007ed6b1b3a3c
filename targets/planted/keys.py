"""Flaws in what a block is filed under."""

from collections.abc import Hashable

from kvproof.reference.vocabulary import Marked, Scope, Symbols
from kvproof.targets.plain.cache import PlainCache
from kvproof.targets.plain.tree import Node, PlainTree
from kvproof.targets.planted.catalogue import breaks


@breaks("right-kv")
class LoraIgnored(PlainCache):
    """The key omits the adapter."""

    class Tree(PlainTree):
        def scope_key(self, scope: Scope) -> Hashable:
            return scope.salt, scope.extra_key

    tree_type = Tree


@breaks("right-kv")
class ScopeFieldsCollide(PlainCache):
    """Scope fields are joined without tags."""

    class Tree(PlainTree):
        def scope_key(self, scope: Scope) -> Hashable:
            return tuple(field for field in scope if field is not None)

    tree_type = Tree


@breaks("right-kv")
class MediaIgnored(PlainCache):
    """Two images with equal placeholders match."""

    class Tree(PlainTree):
        def block_key(self, content: Symbols) -> Hashable:
            return tuple(
                (symbol.token, symbol.extra_id, symbol.media is not None)
                if isinstance(symbol, Marked)
                else symbol
                for symbol in content
            )

    tree_type = Tree


@breaks("right-kv")
class MediaOffsetIgnored(PlainCache):
    """The key omits where the image starts."""

    class Tree(PlainTree):
        def block_key(self, content: Symbols) -> Hashable:
            marked = [each if isinstance(each, Marked) else Marked(each) for each in content]
            ids = tuple((each.token, each.extra_id) for each in marked)
            media_wherever_it_is = tuple(each.media for each in marked if each.media)
            return ids, media_wherever_it_is

    tree_type = Tree


@breaks("right-kv", "events")
class RollbackKeepsKey(PlainCache):
    """A dropped token stays in the block's key."""

    def truncate(self, request: str, length: int) -> None:
        symbols = self.requests[request].symbols
        super().truncate(request, length)
        self.requests[request].symbols = symbols


@breaks("no-crash")
class SplitMisfiled(PlainCache):
    """A split node is filed under the wrong key."""

    class Tree(PlainTree):
        def child(self, parent: Node, content: Symbols) -> Node:
            child = super().child(parent, content)
            if parent.parent and len(parent.children) == 2:  # The path has just split here.
                parent.key = parent.content + child.content
            return child

    tree_type = Tree
