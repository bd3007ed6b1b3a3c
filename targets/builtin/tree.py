"""The implementation's tree, under the Tree contract."""

import numpy as np

from kvproof.implementation import inspection
from kvproof.implementation.keys import Key
from kvproof.implementation.tree import Node, RadixTree
from kvproof.reference.vocabulary import Config, Prompt, Scope, Snapshot


class _Present:
    """Under the Tree contract every block has a value, so none is pruned for lack of one."""

    def split_off(self, head: "Node[_Present]") -> "_Present":
        return self


class BuiltinTree:
    """The same tree that the manager uses."""

    def __init__(self, config: Config) -> None:
        self.tree: RadixTree[_Present] = RadixTree(
            config.block_size, groups=1, discard=lambda value: None
        )

    def add_or_get_existing(self, scope: Scope) -> object:
        return self.tree.add_or_get_existing(scope)

    def attach(self, root: object, prompt: Prompt) -> None:
        assert isinstance(root, Node)
        leaf = self.tree.attach(root, Key.of(prompt), self._depth(prompt))
        leaf.values[0] = _Present()

    def match(self, prompt: Prompt, partial: bool) -> int:  # noqa: FBT001
        # Tokens are attached as lists and matched as arrays, so the two encodings must agree.
        key = Key.of(prompt._replace(tokens=np.array(prompt.tokens)))  # type: ignore[arg-type]
        root = self.tree.roots.get(prompt.scope)
        if root is None:
            return 0
        node, depth = self.tree.descend(root, key, self._depth(prompt))
        whole = depth * self.tree.block_size
        if not partial:
            return whole
        _, part = self.tree.closest_block(self.tree.cut(node, depth), depth, key)
        return whole + part

    def remove(self, prompt: Prompt) -> None:
        root = self.tree.roots[prompt.scope]
        node, depth = self.tree.descend(root, Key.of(prompt), self._depth(prompt))
        self.tree.cut(node, depth - 1)  # Now the node starts with the prompt's last block.
        self.tree.remove_subtree(node)

    def clear(self) -> None:
        self.tree.clear()

    def snapshot(self) -> Snapshot:
        return inspection.snapshot(self.tree)

    def _depth(self, prompt: Prompt) -> int:
        return len(prompt.tokens) // self.tree.block_size
