"""Start a request from the longest prefix that can be reused."""

from kvproof.implementation.allocator import Allocator, Run
from kvproof.implementation.keys import TOKEN_BYTES, Key
from kvproof.implementation.lookup import servable_depth
from kvproof.implementation.preview import blocks_to_admit
from kvproof.implementation.request import Request
from kvproof.implementation.store import Store
from kvproof.implementation.tables import AttentionTable
from kvproof.implementation.tree import Node
from kvproof.reference.vocabulary import Config, Preview, Prompt


class _LostRun(Exception):
    """A lower tier could not give back a run."""

    def __init__(self, run: Run) -> None:
        self.run = run


def _first_step(length: int, cached: int, budget: int) -> tuple[int, int]:
    """Return where a prompt's first step starts and ends. It always runs a token, for logits."""
    start = cached if cached < length else length - 1
    return start, start + int(budget) if budget < length - start else length


class Admission:
    """Finds a prompt's hit, checks that the rest fits, and only then takes any block."""

    def __init__(self, store: Store, config: Config) -> None:
        self._store = store
        self._groups = config.groups
        self._block_size = config.block_size
        kinds = {group.kind for group in config.groups}
        self._may_have_gaps = kinds != {"full"}
        self._has_tiers = bool(config.host_blocks or config.disk_blocks)
        # No state is kept from the middle of a block, so a model with states cannot start there.
        self._partial_reuse = config.partial_reuse and "state" not in kinds

    def admit(self, prompt: Prompt, key: Key, budget: int) -> Request | None:
        """Return the new request. A refusal changes nothing, not even recency."""
        while True:
            try:
                return self._attempt(prompt, key, budget)
            except _LostRun as lost:
                # Each pass drops a run for good, and an attempt with no hit cannot lose one.
                self._store.statistics["failed_onboards"] += 1
                self._store.drop(lost.run)

    def preview(self, prompt: Prompt, key: Key, budget: int) -> Preview:
        """Return what `admit` would find, if no lower tier fails it."""
        size, length = self._block_size, len(key.data) // TOKEN_BYTES
        node, depth = self._look_up(prompt, key, length - 1)
        part = self._find_part(node, depth, key)[1] if node and self._partial_reuse else 0
        hit, end = _first_step(length, depth * size + part, budget)
        path = node.path() if node else []
        fits = all(
            blocks_to_admit(device, path, depth, end, size) <= device.available
            for device in self._store.devices
        )
        return Preview(hit, fits)

    def _attempt(self, prompt: Prompt, key: Key, budget: int) -> Request | None:
        length = len(key.data) // TOKEN_BYTES
        node, depth = self._look_up(prompt, key, length - 1)
        sources: list[int] = []
        part = 0
        if node and self._partial_reuse:
            sources, part = self._find_part(node, depth, key)
        tip = node if depth else None
        if tip is not None and depth < tip.end:
            tip = self._store.tree.cut(tip, depth)
        request = Request(self._store, prompt, key, tip)
        whole = request.computed  # Tokens in shared blocks. `part` more are copied.
        hit, end = _first_step(length, whole + part, budget)
        shared_runs = request.shared_runs()
        for table in request.tables:
            runs = shared_runs[table.device.index]
            needed = table.needs(whole, end, drafts=False)
            for run in runs:
                if not run.readers:  # It is about to take room on the device, and not be evictable.
                    needed += len(run.blocks)
            if needed > table.device.available:
                return None
            table.adopt(runs)
        request.share(shared_runs)
        try:
            request.reserve(end)
            if hit > whole:
                self._copy_part(request, sources)
            if self._has_tiers:
                self._onboard_hit(request)
        except BaseException:
            request.release()
            raise
        request.computed = hit
        return request

    def _look_up(self, prompt: Prompt, key: Key, limit: int) -> tuple[Node[Run] | None, int]:
        """Find the longest usable hit of at most `limit` tokens.

        Return the node that holds its last block, or the root if there is none, and its depth.
        """
        tree = self._store.tree
        root = tree.roots.get(prompt.scope)
        if root is None:
            return None, 0
        node, depth = tree.descend(root, key, limit // self._block_size)
        if self._may_have_gaps:
            depth = servable_depth(node, depth, self._groups, self._block_size)
        while node.parent is not None and depth <= node.start:
            node = node.parent
        return node, depth

    def _find_part(self, node: Node[Run], depth: int, key: Key) -> tuple[list[int], int]:
        """Return each group's block that holds the start of the next one, and how many tokens."""
        holder, shared = self._store.tree.closest_block(node, depth, key)
        runs = [run for run in holder.values if run] if holder else []
        all_on_device = [run.allocator for run in runs] == self._store.devices
        if not all_on_device:
            return [], 0
        return [run.blocks[depth - run.node.start] for run in runs], min(
            shared, self._block_size - 1
        )

    def _copy_part(self, request: Request, sources: list[int]) -> None:
        # A source may have just been evicted. Its contents last until something is written there,
        # and every later write waits for this copy, so it needs no reader.
        for table, source in zip(request.tables, sources, strict=True):
            assert isinstance(table, AttentionTable)
            target = table.blocks[request.published]
            if target != source:
                self._store.copy(table.device, [source], table.device, [target])

    def _onboard_hit(self, request: Request) -> None:
        for table in request.tables:
            # Evicting for one group can split the path, so each group walks it afresh.
            table.adopt(self._onboard(table.device, table.shared_runs(request.tip)))

    def _onboard(self, device: Allocator, runs: list[Run]) -> list[Run]:
        """Bring a group's runs to the device, shallowest first, and return them as they now are."""
        on_device = []
        still_below = sum(len(run.blocks) for run in runs if run.allocator is not device)
        for run in reversed(runs):
            tier = run.allocator.tier
            if tier != "device":
                if len(run.blocks) > len(device.free):
                    self._store.evict_ahead(device, still_below)
                still_below -= len(run.blocks)
                try:
                    run = self._store.onboard(run)
                except OSError as error:
                    raise _LostRun(run) from error
            on_device.append(run)
            self._store.statistics[f"{tier}_hit_blocks"] += len(run.blocks)
        return on_device
