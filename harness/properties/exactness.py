"""`matches-spec`: results and contents equal the spec's."""

from itertools import chain

from kvproof.harness.cases.configs import has_one_full_group
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.cases.violation import Violation
from kvproof.harness.cases.wording import describe_scope, describe_symbols
from kvproof.harness.properties import facts
from kvproof.harness.properties.calls import CALLS_THAT_MAY_FAIL
from kvproof.harness.properties.check import CaseContext, Check, hears
from kvproof.reference.cache import SpecCache
from kvproof.reference.tree import SpecTree, blocks_of
from kvproof.reference.vocabulary import Branches, Snapshot, Symbols

_PROPERTY = "matches-spec"


class TreeMirror(Check):
    """Does to the spec's tree all that is done to the target's, and compares the two."""

    name = _PROPERTY
    needs = (facts.Attached, facts.TreeSeen)

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        self._spec = SpecTree(context.config)
        self.contents: Snapshot = {}  # As of the last comparison.

    def below(self, prompt: PromptData, length: int) -> Branches | None:
        """Return what follows the prompt's first `length` tokens, or None if they are absent."""
        branches = self.contents.get(prompt.scope.build())
        for block in blocks_of(prompt.symbols()[:length], self.context.config.block_size):
            if branches is None:
                return None
            branches = branches.get(block)
        return branches

    @hears(facts.RootAdded)
    def _root_added(self, fact: facts.RootAdded) -> None:
        self._spec.add_or_get_existing(fact.scope.build())

    @hears(facts.Attached)
    def _attached(self, fact: facts.Attached) -> None:
        prompt = fact.prompt.build()
        self._spec.attach(self._spec.add_or_get_existing(prompt.scope), prompt)

    @hears(facts.Pruned)
    def _pruned(self, fact: facts.Pruned) -> None:
        self._spec.remove(fact.prompt.build())

    @hears(facts.Cleared)
    def _cleared(self, fact: facts.Cleared) -> None:
        self._spec.clear()

    @hears(facts.Matched)
    def _matched(self, fact: facts.Matched) -> None:
        expected = self._spec.match(fact.prompt.build(), fact.is_partial)
        in_whole_blocks = expected - expected % self.context.config.block_size
        is_too_wide = self._is_too_wide_to_search(fact.prompt, in_whole_blocks)
        if is_too_wide and in_whole_blocks <= fact.length <= expected:
            return
        _compare("a partial match" if fact.is_partial else "match", fact.length, expected)

    @hears(facts.TreeSeen)
    def _seen(self, fact: facts.TreeSeen) -> None:
        self.contents = self._spec.snapshot()
        _compare_trees(fact.snapshot, self.contents, fact.after)

    def _is_too_wide_to_search(self, prompt: PromptData, length: int) -> bool:
        limit = self.context.rules.partial_match_children_max
        return limit is not None and len(self.below(prompt, length) or {}) > limit


class CacheMirror(Check):
    """Makes an exact cache's calls on the spec too. Any other cache must be empty once cleared."""

    name = _PROPERTY
    needs = (facts.Answered,)

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        self.spec = self._new_spec()  # None while the spec cannot predict the cache.

    @hears(facts.Answered)
    def _answered(self, fact: facts.Answered) -> None:
        if self.spec is None:
            return
        if fact.call == "shutdown":
            self.spec = None
        elif fact.call in ("suspend", "resume"):
            _compare(fact.call, fact.answer, expected=False)  # One tier leaves nowhere to go.
        else:
            arguments = [a.build() if isinstance(a, PromptData) else a for a in fact.arguments]
            _compare(fact.call, fact.answer, getattr(self.spec, fact.call)(*arguments))

    @hears(facts.Faulted)
    def _faulted(self, fact: facts.Faulted) -> None:
        if fact.call in CALLS_THAT_MAY_FAIL:
            self.spec = None  # The spec does not say what a failed call leaves behind.

    @hears(facts.Cleared)
    def _cleared(self, fact: facts.Cleared) -> None:
        if not fact.live:
            self.spec = self._new_spec()

    @hears(facts.CountersSeen)
    def _counters_seen(self, fact: facts.CountersSeen) -> None:
        if self.spec:
            _compare("counters", list(fact.pools.values()), list(self.spec.counters().values()))

    @hears(facts.TreeSeen)
    def _tree_seen(self, fact: facts.TreeSeen) -> None:
        if self.spec:
            _compare_trees(fact.snapshot, self.spec.snapshot(), fact.after)
        elif fact.is_cleared:
            _compare_trees(fact.snapshot, {}, fact.after)

    def _new_spec(self) -> SpecCache | None:
        config = self.context.config
        has_one_tier = config.host_blocks == config.disk_blocks == 0
        if self.context.rules.exact and has_one_tier and has_one_full_group(config):
            return SpecCache(config)
        return None


class EntryCount(Check):
    """An exact cache lists an entry for each block that its counters place in the tree."""

    name = _PROPERTY
    needs = (facts.CountersSeen, facts.EventsSeen)

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        self._counters: facts.CountersSeen | None = None

    @hears(facts.CountersSeen)
    def _counters_seen(self, fact: facts.CountersSeen) -> None:
        self._counters = fact

    @hears(facts.EventsSeen)
    def _events_seen(self, fact: facts.EventsSeen) -> None:
        if self.context.rules.exact and self._counters:
            in_tree = sum(pool.shared + pool.cached for pool in self._counters.pools.values())
            _compare("the number of entries", len(fact.entries), in_tree)


class SlotMapping(Check):
    """A cache with tensors expects a step to write just the slots that it gave out."""

    name = _PROPERTY
    needs = (facts.MappingSeen,)

    @hears(facts.MappingSeen)
    def _seen(self, fact: facts.MappingSeen) -> None:
        written = []
        for reader in fact.batch:
            in_step = reader.slots[fact.group][reader.start : reader.end]
            written += [slot for slot in in_step if slot >= 0]
        kind = self.context.config.groups[fact.group].kind
        _compare(f"slot_mapping of a {kind} group", fact.slots, written)


class IdleCacheClears(Check):
    """Only a busy cache refuses a clear."""

    name = _PROPERTY
    needs = (facts.ClearRefused,)

    @hears(facts.ClearRefused)
    def _refused(self, fact: facts.ClearRefused) -> None:
        if fact.is_idle:
            message = "clear refuses, but no request is live"
            raise Violation(self.name, "an idle cache refuses clear", message)


def _compare(call: str, found: object, expected: object) -> None:
    if found != expected:
        message = f"{call} gives {found}, but the spec gives {expected}"
        raise Violation(_PROPERTY, f"result of {call}", message)


def _compare_trees(found: Snapshot, expected: Snapshot, after: str) -> None:
    for scope in [*expected, *found]:
        if (scope in found) != (scope in expected):
            what = f"the root of {describe_scope(scope)}"
            raise _tree_differs(after, "root", what, is_extra=scope in found)
    for scope, branches in expected.items():
        if difference := _first_difference(found[scope], branches):
            path, is_extra = difference
            what = f"the last block of {describe_symbols(path)} in {describe_scope(scope)}"
            raise _tree_differs(after, "block", what, is_extra=is_extra)


def _first_difference(found: Branches, expected: Branches) -> tuple[Symbols, bool] | None:
    """Return the path to a block that only one side has, and whether that side is the target.

    The walk follows the spec's tree, so it ends even if the target's has a cycle.
    """
    path: list[Symbols] = []
    stack: list[tuple[int, Symbols, Branches, Branches]] = [(0, (), found, expected)]
    while stack:
        depth, block, theirs, ours = stack.pop()
        path[depth:] = [block]
        if theirs.keys() != ours.keys():
            odd_block = min(theirs.keys() ^ ours.keys(), key=repr)
            return tuple(chain(*path, odd_block)), odd_block in theirs
        stack += [(depth + 1, child, theirs[child], below) for child, below in ours.items()]
    return None


def _tree_differs(after: str, noun: str, what: str, *, is_extra: bool) -> Violation:
    if is_extra:
        message = f"after {after}, the tree has {what}, and the spec does not"
        return Violation(_PROPERTY, f"extra {noun} after {after}", message)
    message = f"after {after}, the tree lacks {what}, and the spec has it"
    return Violation(_PROPERTY, f"missing {noun} after {after}", message)
