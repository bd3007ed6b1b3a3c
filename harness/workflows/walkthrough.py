"""What can be seen of a target after each op, as plain data for the report to draw."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator

from kvproof.harness.cases.violation import Violation
from kvproof.harness.cases.wording import describe_scope, describe_symbols
from kvproof.harness.execution.cache_run import CacheRun
from kvproof.harness.execution.executor import Run
from kvproof.harness.execution.scheduler_run import SchedulerRun
from kvproof.harness.execution.tree_run import TreeRun
from kvproof.harness.properties.fingerprints import Meaning
from kvproof.harness.properties.kv import Reader
from kvproof.harness.reports.view import BlockView, RequestView, View
from kvproof.reference.lifecycle import block_state
from kvproof.reference.tree import blocks_of
from kvproof.reference.vocabulary import Snapshot

BLOCKS_MAX = 96
NODES_MAX = 120
POSITIONS_MAX = 64


def view_of(run: Run, shared_pool: bool) -> View:
    """A target that has just failed may not answer. Then the view shows what there is."""
    view = View()
    with contextlib.suppress(Violation):
        if isinstance(run, TreeRun):
            _add_tree(view, run.snapshot())
        else:
            _CacheViewer(run, shared_pool).fill(view)
    return view


def _add_tree(view: View, snapshot: Snapshot) -> None:
    stack = [(0, describe_scope(scope), below) for scope, below in reversed(snapshot.items())]
    while stack and len(view.tree) < NODES_MAX:
        depth, label, below = stack.pop()
        view.tree.append((depth, label))
        stack += [
            (depth + 1, describe_symbols(block), more) for block, more in reversed(below.items())
        ]
    view.is_cut |= bool(stack)


def _readers(run: CacheRun | SchedulerRun) -> Iterator[Reader]:
    if isinstance(run, SchedulerRun):
        yield from (job.reader for job in run.live.values() if job.reader)
        return
    for request in run.live.values():
        if not request.suspended:
            run.stepper.locate(request)
            yield request


def _token(meaning: Meaning | None) -> str:
    return describe_symbols(meaning.symbols[-1:])[1:-1] if meaning else ""


class _CacheViewer:
    def __init__(self, run: CacheRun | SchedulerRun, shared_pool: bool) -> None:
        self._run = run
        self._shared_pool = shared_pool
        self._model = run.model if isinstance(run, SchedulerRun) else run.stepper.model
        self._users: defaultdict[tuple[int, int], list[str]] = defaultdict(list)
        self._written: Snapshot = {}

    def fill(self, view: View) -> None:
        config, calls = self._run.config, self._run.calls
        for reader in _readers(self._run):
            self._add_request(view, reader)
        has_links = "links" in calls.has and [group.kind for group in config.groups] == ["full"]
        links = {link.block: link.state for link in calls.listing("links")} if has_links else {}
        capacities = [sum(config.capacities)] if self._shared_pool else config.capacities
        for pool, capacity in enumerate(capacities):
            blocks = [self._block(pool, n, links.get(n)) for n in range(min(capacity, BLOCKS_MAX))]
            # Some engines keep block 0 back, so that their last is numbered `capacity`.
            if (
                "tensors" not in calls.has
                and (last := self._block(pool, capacity, None)).state != "unwritten"
            ):
                blocks.append(last)
            view.pools["Pool" if len(capacities) == 1 else f"Pool of group {pool}"] = blocks
            view.is_cut |= capacity > BLOCKS_MAX
        if "snapshot" not in calls.has:
            view.tree_title = "Prefixes with KV in the pool"
        _add_tree(view, calls.call("snapshot") if "snapshot" in calls.has else self._written)

    def _width(self, group: int) -> int:
        config = self._run.config
        return (
            1
            if config.groups[group].kind == "state" and not self._shared_pool
            else config.block_size
        )

    def _add_request(self, view: View, reader: Reader) -> None:
        tokens = [
            _token(self._model.fingerprints.meaning(p)) for p in reader.prefixes[:POSITIONS_MAX]
        ]
        view.is_cut |= reader.end > POSITIONS_MAX
        for group, slots in enumerate(reader.slots):
            view.requests.append(
                RequestView(reader.name, group, list(zip(tokens, slots, strict=False)))
            )
            for block in {slot // self._width(group) for slot in slots if slot >= 0}:
                self._users[0 if self._shared_pool else group, block].append(reader.name)

    def _block(self, pool: int, number: int, link_state: str | None) -> BlockView:
        slots = list(range(number * self._width(pool), (number + 1) * self._width(pool)))
        meanings = [
            self._model.fingerprints.meaning(v) for v in self._model.memory.read(pool, slots)
        ]
        if (last := meanings[-1]) and not last.group:
            branches = self._written.setdefault(last.scope, {})
            for content in blocks_of(last.symbols, self._run.config.block_size):
                branches = branches.setdefault(content, {})
        readers = self._users[pool, number]
        if link_state:
            state = block_state(True, len(readers)) if link_state == "tree" else link_state
        elif readers:
            state = "shared" if len(readers) > 1 else "held"
        else:
            state = "unread" if any(meanings) else "unwritten"
        cells = [
            (n, _token(m), m.describe() if m else "never written")
            for n, m in zip(slots, meanings, strict=True)
        ]
        return BlockView(number, state, readers, cells)
