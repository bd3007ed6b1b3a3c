"""TokenSpeed's configuration for a case, and where its pages lie in kvproof's slots.

A block of kvproof's is one of TokenSpeed's parents. All groups draw on one pool of them, and a
group of attention may cut each into several pages.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import tokenspeed_scheduler as engine

from kvproof import NO_SLOT, Config, Copy, Group
from kvproof.kit import Tier

Pool = Literal["device", "host", "snapshots"]

_KINDS = {
    "full": engine.AttnKind.Full,
    "window": engine.AttnKind.SlidingWindow,
    "state": engine.AttnKind.State,
}
_NULL_PAGES = 1
_SMALL_SNAPSHOT_POOL = 3
_DEVICES_IN_AN_AMPLE_POOL = 16
_RETRACTED_MAX = {"none": 0, "small": 2, "ample": 1024}


class Pages:
    """The geometry of one case. The pool for snapshots lies on the host, after its cache."""

    def __init__(self, config: Config, options: Mapping[str, Any]) -> None:
        self.group_ids = [f"{group.kind} {index}" for index, group in enumerate(config.groups)]
        device = sum(config.capacities)
        snapshots = {
            "none": 0,
            "small": _SMALL_SNAPSHOT_POOL,
            "ample": _DEVICES_IN_AN_AMPLE_POOL * device,
        }
        self.parents: dict[Pool, int] = {
            "device": device,
            "host": config.host_blocks * len(config.groups),
            "snapshots": snapshots[options["snapshots"]],
        }
        self._config = config
        self._options = options
        self._packing = [1 if g.kind == "state" else options["packing"] for g in config.groups]
        self._sizes = [config.block_size // packing for packing in self._packing]

    def scheduler_config(self) -> Any:
        """Return what the scheduler is built from."""
        options, settings = self._options, engine.SchedulerConfig()
        settings.prefix_granularity = self._config.block_size
        settings.cache_groups = [self._group(*each) for each in enumerate(self._config.groups)]
        settings.num_device_pages = self.parents["device"] + _NULL_PAGES
        settings.num_host_pages = self.parents["host"] + _NULL_PAGES
        settings.disable_l2_cache = not self.parents["host"]
        settings.num_snapshot_pages = self.parents["snapshots"] + _NULL_PAGES
        settings.max_retracted_requests = _RETRACTED_MAX[options["snapshots"]]
        sign = -1 if options["retracts_prefills"] else 1
        settings.debug_force_retraction_interval = sign * options["retract_every"]
        settings.max_scheduled_tokens = options["budget_blocks"] * self._config.block_size
        settings.max_batch_size = options["batch_max"]
        settings.overlap_schedule_depth = int(options["overlap"])
        settings.enable_mixed_prefill_decode = options["mixed"]
        settings.disable_prefix_cache = options["no_prefix_cache"]
        settings.state_checkpoint_in_forward = options["state_checkpoints"]
        return settings

    def _group(self, index: int, group: Group) -> Any:
        packing = self._packing[index]
        return engine.CacheGroupConfig(
            self.group_ids[index],
            0 if group.kind == "state" else self._sizes[index],
            self.parents["device"] * packing + _NULL_PAGES,
            _KINDS[group.kind],
            group.window or None,
            packing,
        )

    def slots_of(self, group: int, page: int, pool: Pool = "device") -> range:
        """Return the slots of one page."""
        first = (page - _NULL_PAGES) * self._sizes[group]
        if pool == "snapshots":
            first += self.parents["host"] * self._config.block_size
        return range(first, first + self._sizes[group])

    def copy(self, group: int, source: tuple[Pool, int], target: tuple[Pool, int]) -> Copy:
        """Return the copy of one page of a pool to another."""
        (source_pool, source_page), (target_pool, target_page) = source, target
        read = self.slots_of(group, source_page, source_pool)
        written = self.slots_of(group, target_page, target_pool)
        tiers = _tier_of(source_pool), _tier_of(target_pool)
        return Copy(read.start, written.start, len(read), group, *tiers)

    def attention_slots(self, group: int, row: Sequence[int]) -> list[int]:
        """Return the slot of each position. A hole has the null page, and padding is -1."""
        slots: list[int] = []
        for page in row:
            slots += self.slots_of(group, page) if page > 0 else [NO_SLOT] * self._sizes[group]
        return slots

    def state_slots(self, group: int, pages: Mapping[int, int], length: int) -> list[int]:
        """Return a list with the slot of the state after each of some positions."""
        slots = [NO_SLOT] * length
        for position, page in pages.items():
            if position >= 0 and page > 0:
                slots[position] = self.slots_of(group, page).start
        return slots


def _tier_of(pool: Pool) -> Tier:
    return "device" if pool == "device" else "host"
