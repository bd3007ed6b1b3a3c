"""Look at a run between two ops, and describe what is there as a `View`."""

import contextlib
from collections import defaultdict

from kvproof.harness.cases.configs import has_one_full_group
from kvproof.harness.cases.violation import Violation
from kvproof.harness.cases.wording import describe_scope, describe_symbol, describe_symbols
from kvproof.harness.execution.cache_run import CacheRun
from kvproof.harness.execution.run import Run
from kvproof.harness.execution.scheduler_run import SchedulerRun
from kvproof.harness.properties.fingerprints import Meaning
from kvproof.harness.properties.requests import Reader
from kvproof.harness.reports.view import BlockView, RequestView, View
from kvproof.reference.lifecycle import block_state
from kvproof.reference.tree import blocks_of
from kvproof.reference.vocabulary import Snapshot

_BLOCKS_MAX = 96
_NODES_MAX = 120
_POSITIONS_MAX = 64


def view_of(run: Run) -> View:
    """A target that has just failed may not answer. Then the view shows what there is."""
    view = View()
    with contextlib.suppress(Violation):
        if isinstance(run, CacheRun | SchedulerRun):
            _PoolViewer(run, view).fill()
        else:
            _add_tree(view, run.door.snapshot())
    return view


def _add_tree(view: View, snapshot: Snapshot) -> None:
    stack = [(0, describe_scope(scope), below) for scope, below in reversed(snapshot.items())]
    while stack and len(view.tree) < _NODES_MAX:
        depth, label, branches = stack.pop()
        view.tree.append((depth, label))
        for block, below in reversed(branches.items()):
            stack.append((depth + 1, describe_symbols(block), below))
    if stack:
        view.is_cut = True


def _last_token(meaning: Meaning | None) -> str:
    return describe_symbol(meaning.symbols[-1]) if meaning and meaning.symbols else ""


class _PoolViewer:
    """Fills a view with the requests, the pools and the tree of a cache or a scheduler."""

    def __init__(self, run: CacheRun | SchedulerRun, view: View) -> None:
        self._run = run
        self._view = view
        self._config = run.config
        self._is_one_pool = run.rules.shared_pool
        self._meaning = run.context.fingerprints.meaning
        self._readers: defaultdict[tuple[int, int], list[str]] = defaultdict(list)  # By block.
        self._prefixes_in_pool: Snapshot = {}

    def fill(self) -> None:
        door, view = self._run.door, self._view
        for reader in self._run.readers():
            self._add_request(reader)
        link_states: dict[int, str] = {}
        if "links" in door.has and has_one_full_group(self._config):
            link_states = {link.block: link.state for link in door.listing("links")}
        capacities = self._config.capacities
        if self._is_one_pool:
            capacities = (sum(capacities),)
        for pool, capacity in enumerate(capacities):
            title = "Pool" if len(capacities) == 1 else f"Pool of group {pool}"
            view.pools[title] = self._blocks(pool, capacity, link_states)
        if "snapshot" in door.has:
            _add_tree(view, door.call("snapshot"))
        else:
            view.tree_title = "Prefixes with KV in the pool"
            _add_tree(view, self._prefixes_in_pool)

    def _slots_per_block(self, group: int) -> int:
        has_own_pool_of_states = (
            self._config.groups[group].kind == "state" and not self._is_one_pool
        )
        return 1 if has_own_pool_of_states else self._config.block_size

    def _add_request(self, reader: Reader) -> None:
        tokens = [_last_token(self._meaning(p)) for p in reader.prefixes[:_POSITIONS_MAX]]
        if reader.end > _POSITIONS_MAX:
            self._view.is_cut = True
        for group, slots in enumerate(reader.slots):
            positions = list(zip(tokens, slots, strict=False))
            self._view.requests.append(RequestView(reader.name, group, positions))
            pool = 0 if self._is_one_pool else group
            for block in {slot // self._slots_per_block(group) for slot in slots if slot >= 0}:
                self._readers[pool, block].append(reader.name)

    def _blocks(self, pool: int, capacity: int, link_states: dict[int, str]) -> list[BlockView]:
        numbers = range(min(capacity, _BLOCKS_MAX))
        blocks = [self._block(pool, number, link_states.get(number)) for number in numbers]
        if "tensors" not in self._run.door.has:
            # Some engines keep block 0 back, so that their last is numbered `capacity`.
            last = self._block(pool, capacity, link_state=None)
            if last.state != "unwritten":
                blocks.append(last)
        if capacity > _BLOCKS_MAX:
            self._view.is_cut = True
        return blocks

    def _block(self, pool: int, number: int, link_state: str | None) -> BlockView:
        width = self._slots_per_block(pool)
        slots = list(range(number * width, (number + 1) * width))
        meanings = [self._meaning(value) for value in self._run.worker.memory.read(pool, slots)]
        self._note_prefix(meanings[-1])
        readers = self._readers[pool, number]
        cells = [
            (slot, _last_token(meaning), meaning.describe() if meaning else "never written")
            for slot, meaning in zip(slots, meanings, strict=True)
        ]
        state = _state_of(link_state, len(readers), is_written=any(meanings))
        return BlockView(number, state, readers, cells)

    def _note_prefix(self, meaning: Meaning | None) -> None:
        if meaning and meaning.group == 0:
            branches = self._prefixes_in_pool.setdefault(meaning.scope, {})
            for block in blocks_of(meaning.symbols, self._config.block_size):
                branches = branches.setdefault(block, {})


def _state_of(link_state: str | None, readers: int, *, is_written: bool) -> str:
    """Take the cache's own word if it gives one. Otherwise free and cached look alike."""
    if link_state == "tree":
        return block_state(in_tree=True, readers=readers)
    if link_state:
        return link_state
    if readers:
        return "shared" if readers > 1 else "held"
    return "unread" if is_written else "unwritten"
