"""Start a request from the longest prefix that can be reused."""

from kvproof.implementation.allocator import Run
from kvproof.implementation.keys import TOKEN_BYTES, Key
from kvproof.implementation.lookup import servable_depth
from kvproof.implementation.request import Request
from kvproof.implementation.store import Store
from kvproof.implementation.tables import AttentionTable
from kvproof.implementation.tree import Node
from kvproof.reference.vocabulary import Config, Prompt


class _LostRun(Exception):
    """A lower tier could not give back a run."""

    def __init__(self, run: Run) -> None:
        self.run = run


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

    def _attempt(self, prompt: Prompt, key: Key, budget: int) -> Request | None:
        length = len(key.data) // TOKEN_BYTES
        node = self._look_up(prompt, key, length - 1)  # The last token runs, for its logits.
        tip = node if node and node.end else None  # A root is no hit.
        request = Request(self._store, prompt, key, tip)
        whole = request.computed  # Tokens in shared blocks. `part` more are copied.
        sources, part = self._find_part(node, key) if node and self._partial_reuse else ([], 0)
        hit = min(whole + part, length - 1) if part else whole
        end = min(length, hit + budget)
        shared_runs = request.shared_runs()
        for table, runs in zip(request.tables, shared_runs, strict=False):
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

    def _look_up(self, prompt: Prompt, key: Key, limit: int) -> Node[Run] | None:
        """Return the node that ends the longest usable hit of at most `limit` tokens."""
        tree = self._store.tree
        root = tree.roots.get(prompt.scope)
        if root is None:
            return None
        node, depth = tree.descend(root, key, limit // self._block_size)
        if self._may_have_gaps:
            depth = servable_depth(node, depth, self._groups, self._block_size)
        return tree.cut(node, depth)

    def _find_part(self, node: Node[Run], key: Key) -> tuple[list[int], int]:
        """Return each group's block that holds the start of the next one, and how many tokens."""
        child, shared = self._store.tree.closest_child(node, key)
        runs = [run for run in child.values if run] if child else []
        all_on_device = [run.allocator for run in runs] == self._store.devices
        if not all_on_device:
            return [], 0
        return [run.blocks[0] for run in runs], min(shared, self._block_size - 1)

    def _copy_part(self, request: Request, sources: list[int]) -> None:
        # A source may have just been evicted. Its contents last until something is written there,
        # and every later write waits for this copy, so it needs no reader.
        for table, source in zip(request.tables, sources, strict=True):
            assert isinstance(table, AttentionTable)
            target = table.blocks[request.published]
            if target != source:
                self._store.copy(table.device, [source], table.device, [target])

    def _onboard_hit(self, request: Request) -> None:
        for index, table in enumerate(request.tables):
            # Evicting for one group can split the path, so each group walks it afresh.
            table.adopt(self._onboard(request.shared_runs()[index]))

    def _onboard(self, runs: list[Run]) -> list[Run]:
        """Bring a group's runs to the device, shallowest first, and return them as they now are."""
        on_device = []
        for run in reversed(runs):
            tier = run.allocator.tier
            try:
                on_device.append(run if tier == "device" else self._store.onboard(run))
            except OSError as error:
                raise _LostRun(run) from error
            self._store.statistics[f"{tier}_hit_blocks"] += len(run.blocks)
        return on_device
