"""Draw the ops of the Tree contract."""

from collections.abc import Mapping
from typing import ClassVar

from kvproof.harness.cases import ops
from kvproof.harness.cases.ops import Kind, Op
from kvproof.harness.cases.prompts import DEFAULT_SCOPE, PromptData
from kvproof.harness.execution.tree_run import TreeRun
from kvproof.harness.search.draws import Choose, pick, sometimes
from kvproof.harness.search.moves import Move, Moves


class TreeMoves(Moves[TreeRun]):
    """Attaches, matches and removes paths that mostly share prefixes."""

    def _attach(self, choose: Choose) -> Op:
        prompt = self.palette.prompt(choose, self.run.history)
        may_end_short = self.run.rules.short_blocks and sometimes(choose)
        return ops.Attach(prompt if may_end_short else self._in_whole_blocks(prompt))

    def _match(self, choose: Choose) -> Op:
        prompt = self.palette.prompt(choose, self.run.history)
        if sometimes(choose):
            return ops.Match(prompt, partial=True)
        return ops.Match(self._in_whole_blocks(prompt))

    def _add_root(self, choose: Choose) -> Op:
        return ops.AddRoot(self.palette.scope(choose, DEFAULT_SCOPE))

    def _remove(self, choose: Choose) -> Op:
        prompt = pick(choose, self.run.history)
        blocks = 1 + choose(4)
        length = min(len(prompt.tokens), blocks * self.palette.block_size)
        return ops.Remove(prompt.spliced(length, len(prompt.tokens)))

    def _clear(self, choose: Choose) -> Op:
        return ops.Clear()

    def _has_attached(self) -> bool:
        return bool(self.run.history)

    def _in_whole_blocks(self, prompt: PromptData) -> PromptData:
        return prompt.padded(prompt.tokens[-1], self.palette.block_size)

    table: ClassVar[Mapping[Kind, Move]] = {
        ops.Attach: Move(_attach, weight=4),
        ops.Match: Move(_match, weight=3, chance_in_four=3),
        ops.AddRoot: Move(_add_root, weight=1, chance_in_four=3),
        ops.Remove: Move(_remove, weight=2, chance_in_four=3, is_wanted=_has_attached),
        ops.Clear: Move(_clear, weight=1, chance_in_four=2),
    }
