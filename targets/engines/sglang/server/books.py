"""What SGLang's own checks and counters say of a scheduler."""

from typing import Any

from kvproof import Counters


class Books:
    """Its checks run in every turn. They report here, where they would end the scheduler."""

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._flaws: list[str] = []
        scheduler.invariant_checker.reporter = self

    def report(self, severity: object, message: str) -> None:
        """Take what one of SGLang's checks has found. The first flaw explains the others."""
        self._flaws = self._flaws or [message]

    def counters(self) -> dict[str, Counters]:
        """Count pages and states. What is not free, and not in the tree, some request holds."""
        scheduler = self._scheduler
        pools, tree = scheduler.pool_stats_observer.get_pool_stats(), scheduler.tree_cache
        is_hybrid = pools.windows or pools.is_hybrid_ssm
        counters = {
            "full": _in_units(
                scheduler.page_size,
                pools.full_capacity,
                pools.full_available_size,
                tree.full_protected_size() if is_hybrid else tree.protected_size(),
                pools.full_evictable_size,
            )
        }
        for window in pools.windows:
            counters["window"] = _in_units(
                scheduler.page_size,
                window.capacity,
                window.available_size,
                tree.window_protected_size(window.sub_pool),
                window.evictable_size,
            )
        if pools.is_hybrid_ssm:
            counters["state"] = _in_units(
                1,
                pools.mamba_capacity,
                pools.mamba_available_size,
                tree.mamba_protected_size(),
                pools.mamba_evictable_size,
            )
        return counters

    def flaws(self) -> list[str]:
        """Return what was reported, or else run the tree's check, as SGLang does for a hybrid."""
        tree = self._scheduler.tree_cache
        if self._flaws or not self._scheduler.is_fully_idle() or not tree.supports_prefix_sharing():
            return self._flaws
        try:
            tree.sanity_check()
        except AssertionError as error:
            return [str(error)]
        return []


def _in_units(unit: int, *slots: int) -> Counters:
    capacity, free, shared, cached = (count // unit for count in slots)
    return Counters(capacity, free, capacity - free - shared - cached, shared, cached)
