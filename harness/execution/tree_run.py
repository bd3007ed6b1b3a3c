"""Run ops under the Tree contract."""

from collections.abc import Callable, Mapping
from typing import ClassVar

from kvproof.harness.cases import ops
from kvproof.harness.cases.case import SKIPPED
from kvproof.harness.cases.ops import Kind, Op, name_of
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.execution.run import Action, Run
from kvproof.harness.properties import facts
from kvproof.harness.properties.exactness import TreeMirror
from kvproof.reference.vocabulary import Branches


def sorted_branches(branches: Branches) -> list[object]:
    """Return a tree in a form that ignores the order of insertion. It must be a shallow one."""
    return [(block, sorted_branches(branches[block])) for block in sorted(branches)]


class TreeRun(Run):
    """Makes a tree's calls, and shows the judge the whole tree after each op."""

    contract = "tree"

    def finish(self, doing: Callable[[Op], None]) -> None:
        """Every op was compared in full, so nothing is left to do."""

    def state(self) -> object:
        """Return the contents, which are all that the contract knows of a tree."""
        contents = self._judge.find(TreeMirror).contents
        return sorted(
            (repr(scope), sorted_branches(branches)) for scope, branches in contents.items()
        )

    def _observe(self, op: Op, note: str) -> None:
        # Signatures hold this name. A repeat is made of attaches, and shares their signatures.
        last_change = "attach" if isinstance(op, ops.Repeat) else name_of(op)
        self._tell(facts.TreeSeen(self.door.snapshot(), last_change))

    def _add_root(self, op: ops.AddRoot) -> str:
        self.door.call("add_or_get_existing", op.scope.build())
        self._tell(facts.RootAdded(op.scope))
        self.reached["interruptions"] += 1
        return ""

    def _attach(self, op: ops.Attach) -> str:
        if self._ends_in_a_short_block(op.prompt) and not self.rules.short_blocks:
            return SKIPPED
        self._store(op.prompt)
        self.history.append(op.prompt)
        return ""

    def _match(self, op: ops.Match) -> str:
        if self._ends_in_a_short_block(op.prompt) and not op.partial:
            return SKIPPED
        length = self.door.match(op.prompt, partial=op.partial)
        self._tell(facts.Matched(op.prompt, op.partial, length))
        if length > 0:
            self.reached["hits"] += 1
        if length % self.config.block_size:
            self.reached["partial_hits"] += 1
        return f"{length} tokens match"

    def _remove(self, op: ops.Remove) -> str:
        if self._judge.find(TreeMirror).below(op.prompt, len(op.prompt.tokens)) is None:
            return SKIPPED
        self.door.call("remove", op.prompt.build())
        self._tell(facts.Pruned(op.prompt))
        self.reached["removals"] += 1
        return ""

    def _clear(self, op: ops.Clear) -> str:
        self.door.call("clear")
        self._tell(facts.Cleared())
        self.reached["clears"] += 1
        return ""

    def _repeat(self, op: ops.Repeat) -> str:
        prompts = [prompt.padded(op.tokens[0], self.config.block_size) for prompt in op.prompts()]
        for prompt in prompts:
            self._store(prompt)
        self._match(ops.Match(prompts[-1]))
        self.reached["repeats"] += 1
        return ""

    def _store(self, prompt: PromptData) -> None:
        root = self.door.call("add_or_get_existing", prompt.scope.build())
        self.door.call("attach", root, prompt.build())
        self._tell(facts.Attached(prompt))
        self.reached["attaches"] += 1

    def _ends_in_a_short_block(self, prompt: PromptData) -> bool:
        return len(prompt.tokens) % self.config.block_size != 0

    actions: ClassVar[Mapping[Kind, Action["TreeRun"]]] = {
        ops.AddRoot: Action(_add_root),
        ops.Attach: Action(_attach),
        ops.Match: Action(_match),
        ops.Remove: Action(_remove),
        ops.Clear: Action(_clear),
        ops.Repeat: Action(_repeat),
    }
