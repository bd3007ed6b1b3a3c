"""Draw the ops of the Tree contract."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from kvproof.harness.cases import ops
from kvproof.harness.cases.ops import Kind, Op
from kvproof.harness.cases.profile import Profile
from kvproof.harness.cases.prompts import DEFAULT_SCOPE, PromptData
from kvproof.harness.execution.tree_run import TreeRun
from kvproof.harness.search.choices import Choose, amount, pick, sometimes
from kvproof.harness.search.moves import Menu, Move, Moves

_REMOVALS_PER_LOOK = 4


class TreeMoves(Moves[TreeRun]):
    """Attaches, matches and removes paths that mostly share prefixes."""

    def __init__(
        self, choose: Choose, run: TreeRun, profile: Profile, menu: Menu | None = None
    ) -> None:
        super().__init__(choose, run, profile, menu)
        self._arrivals: list[PromptData] = []

    def population(self) -> int:
        """Count only the paths that came through `arrive`."""
        return len(self._arrivals)

    def arrive(self, choose: Choose, prompt: PromptData) -> Iterator[Op]:
        """Attach it."""
        self._arrivals.append(self._in_whole_blocks(prompt))
        yield ops.Attach(self._arrivals[-1])

    def leave(self, choose: Choose, staying: int) -> Iterator[Op]:
        """Cut each path off at its last block, or at its first."""
        while len(self._arrivals) > staying:
            prompt = self._arrivals.pop(choose(len(self._arrivals)))
            is_leaf_only = self.shape.sharers and not self.shape.life
            removed = prompt if is_leaf_only else self._first_blocks(prompt, 1)
            if sometimes(choose, _REMOVALS_PER_LOOK):
                yield from self._remove_between_lookups(removed)
            else:
                yield ops.Remove(removed)

    def serve(self, choose: Choose, prompt: PromptData) -> Iterator[Op]:
        """Look the prompt up, and store it. A tree evicts nothing, so it stays."""
        yield ops.Match(prompt, partial=True)
        yield from self.arrive(choose, prompt)

    def _remove_between_lookups(self, prompt: PromptData) -> Iterator[Op]:
        """A snapshot does not show what a tree remembers of a lookup."""
        length = len(prompt.tokens)
        almost_all = prompt.spliced(max(length - 1, 1), length)
        yield ops.Match(almost_all, partial=True)
        yield ops.Remove(prompt)
        yield ops.Match(almost_all, partial=True)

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
        return ops.Remove(self._first_blocks(prompt, amount(choose, 4, self.shape.prompt)))

    def _clear(self, choose: Choose) -> Op:
        return ops.Clear()

    def _has_attached(self) -> bool:
        return bool(self.run.history)

    def _first_blocks(self, prompt: PromptData, blocks: int) -> PromptData:
        length = min(len(prompt.tokens), blocks * self.palette.block_size)
        return prompt.spliced(length, len(prompt.tokens))

    def _in_whole_blocks(self, prompt: PromptData) -> PromptData:
        return prompt.padded(prompt.tokens[-1], self.palette.block_size)

    table: ClassVar[Mapping[Kind, Move]] = {
        ops.Attach: Move(_attach, weight=4),
        ops.Match: Move(_match, weight=3, chance_in_four=3),
        ops.AddRoot: Move(_add_root, weight=1, chance_in_four=3),
        ops.Remove: Move(_remove, weight=2, chance_in_four=3, is_wanted=_has_attached),
        ops.Clear: Move(_clear, weight=1, chance_in_four=2),
    }
