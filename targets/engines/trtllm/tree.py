"""`BlockRadixTree` under the Tree contract."""

from types import SimpleNamespace
from typing import Any

from kvproof import Config, Prompt, Scope
from kvproof.targets.engines.trtllm.loader import Modules


class TrtllmTree:
    """A Tree of TensorRT-LLM's own blocks, with no layers and so no pages."""

    def __init__(self, modules: Modules, config: Config) -> None:
        # `match` drops blocks that have no pages, and with no layers none are expected.
        no_layers = SimpleNamespace(layers=[], tokens_per_block=config.block_size)
        self._module = modules.tree
        self._size = config.block_size
        self._ids: dict[str | None, int | None] = {None: None}  # Its scope fields are integers.
        self.tree = modules.tree.BlockRadixTree(
            modules.life_cycles.LifeCycleRegistry(no_layers), self._size
        )

    def add_or_get_existing(self, scope: Scope) -> object:
        return self.tree.add_or_get_existing(self._reuse_scope(scope))

    def attach(self, root: Any, prompt: Prompt) -> None:
        parent = root
        for start in range(0, len(prompt.tokens), self._size):
            tokens = prompt.tokens[start : start + self._size]
            try:
                parent = self._module.Block(list(tokens), parent)
            except self._module.UselessBlockError as covered:
                parent = covered.block

    def match(self, prompt: Prompt, partial: bool) -> int:  # noqa: FBT001
        found = self.tree.match(self._reuse_scope(prompt.scope), prompt.tokens, partial)
        return int(found.num_tokens)

    def remove(self, prompt: Prompt) -> None:
        found = self.tree.match(self._reuse_scope(prompt.scope), prompt.tokens)
        self._module.remove_subtree(found.blocks[-1])

    def clear(self) -> None:
        self.tree.clear()

    def snapshot(self) -> dict[Scope, Any]:
        names = {number: name for name, number in self._ids.items()}
        snapshot: dict[Scope, Any] = {}
        for root in self.tree.next.values():
            scope = Scope(lora=names[root.reuse_scope.lora_id], salt=names[root.reuse_scope.salt])
            stack = [(root, snapshot.setdefault(scope, {}))]
            while stack:
                node, branches = stack.pop()
                stack += [
                    (child, branches.setdefault(tuple(child.tokens), {}))
                    for child in node.next.values()
                ]
        return snapshot

    def _reuse_scope(self, scope: Scope) -> Any:
        """Translate a scope, giving each new name the next unused integer."""
        lora = self._ids.setdefault(scope.lora, len(self._ids))
        salt = self._ids.setdefault(scope.salt, len(self._ids))
        return self._module.ReuseScope(lora, salt)
