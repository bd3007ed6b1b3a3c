"""Run ops under the Tree contract, beside the spec."""

from collections import Counter
from collections.abc import Callable

from kvproof.harness.cases.case import SKIPPED
from kvproof.harness.cases.ops import AddRoot, Attach, Clear, Match, Op, Remove, Repeat, name_of
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.isolation.guard import CONSTRUCTOR, Guard
from kvproof.harness.properties.exactness import check_result, check_snapshot
from kvproof.reference.contracts import Tree
from kvproof.reference.target import Rules, UsageError
from kvproof.reference.tree import SpecTree, blocks_of
from kvproof.reference.vocabulary import Branches, Config, Prompt, Snapshot


class TreeRun:
    def __init__(
        self, build: Callable[[Config], Tree], rules: Rules, config: Config, guard: Guard
    ) -> None:
        self.config = config
        self.reached: Counter[str] = Counter()
        self.history: list[PromptData] = []
        self.spec = SpecTree(config)
        self.contents: Snapshot = {}
        self.tree = guard.call(CONSTRUCTOR, build, config)
        self._rules = rules
        self._call = guard.call

    def apply(self, op: Op) -> str:
        note = self._dispatch(op)
        if note != SKIPPED:
            self.contents = self.spec.snapshot()
            call = "attach" if isinstance(op, Repeat) else name_of(op)
            check_snapshot(self.snapshot(), self.contents, call)
        return note

    def snapshot(self) -> Snapshot:
        found = self._call("snapshot", self.tree.snapshot)
        if not isinstance(found, dict):
            raise UsageError(
                f"the adapter's snapshot must return a dict, not {type(found).__name__}"
            )
        return found

    def finish(self, doing: Callable[[Op], None]) -> None:
        """Every op was compared in full, so nothing is left to check."""

    def _dispatch(self, op: Op) -> str:
        match op:
            case AddRoot(scope):
                self._call("add_or_get_existing", self.tree.add_or_get_existing, scope.build())
                self.spec.add_or_get_existing(scope.build())
                self.reached["interruptions"] += 1
            case Attach(prompt) if self._is_storable(prompt):
                self._attach(prompt)
                self.history.append(prompt)
            case Match(prompt, partial) if (
                partial or not len(prompt.tokens) % self.config.block_size
            ):
                return self._match(prompt, partial)
            case Remove(prompt) if self._is_stored(prompt.build()):
                self._call("remove", self.tree.remove, prompt.build())
                self.spec.remove(prompt.build())
                self.reached["removals"] += 1
            case Clear():
                self._call("clear", self.tree.clear)
                self.spec.clear()
                self.reached["clears"] += 1
            case Repeat():
                size = self.config.block_size
                prompts = [
                    p.followed_by(op.tokens[:1] * (-len(p.tokens) % size)) for p in op.prompts()
                ]
                for prompt in prompts:
                    self._attach(prompt)
                self._match(prompts[-1], partial=False)
                self.reached["repeats"] += 1
            case _:
                return SKIPPED
        return ""

    def _attach(self, data: PromptData) -> None:
        scope = data.scope.build()
        root = self._call("add_or_get_existing", self.tree.add_or_get_existing, scope)
        self._call("attach", self.tree.attach, root, data.build())
        self.spec.attach(self.spec.add_or_get_existing(scope), data.build())
        self.reached["attaches"] += 1

    def _match(self, data: PromptData, partial: bool) -> str:
        prompt = data.build()
        found = self._call("match", self.tree.match, data.build(), partial)
        expected = self.spec.match(prompt, partial)
        whole = expected - expected % self.config.block_size
        limit = self._rules.partial_match_children_max
        may_give_up = limit is not None and len(self._below(prompt, whole) or ()) > limit
        if not (may_give_up and whole <= found <= expected):
            check_result("a partial match" if partial else "match", found, expected)
        self.reached["hits"] += bool(found)
        self.reached["partial_hits"] += found > whole
        return f"{found} tokens match"

    def _is_storable(self, prompt: PromptData) -> bool:
        return self._rules.short_blocks or not len(prompt.tokens) % self.config.block_size

    def _is_stored(self, prompt: Prompt) -> bool:
        return self._below(prompt, len(prompt.tokens)) is not None

    def _below(self, prompt: Prompt, length: int) -> Branches | None:
        branches = self.contents.get(prompt.scope)
        for block in blocks_of(prompt.symbols()[:length], self.config.block_size):
            branches = branches.get(block) if branches else None
        return branches
