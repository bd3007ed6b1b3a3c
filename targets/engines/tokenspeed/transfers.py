"""A plan's copies, in the order and on the streams that the scheduler's headers ask for."""

from typing import Any

import tokenspeed_scheduler as engine

from kvproof import Copy
from kvproof.kit import COMPUTE, Device, Ticket
from kvproof.targets.engines.tokenspeed.pages import Pages, Pool

_POOLS_OF_A_RESTORE: tuple[Pool, ...] = ("host", "snapshots")


class Transfers:
    """Launches copies, and acknowledges each to the scheduler once it has ended."""

    def __init__(self, pages: Pages, device: Device) -> None:
        self._pages = pages
        self._device = device
        self._unacknowledged: list[tuple[Ticket, Any]] = []  # Each with its event.

    def __bool__(self) -> bool:
        return bool(self._unacknowledged)

    def take_acknowledgements(self) -> list[Any]:
        """Return the events of those that have ended."""
        ended = [each for each in self._unacknowledged if each[0].is_done()]
        self._unacknowledged = [each for each in self._unacknowledged if each not in ended]
        return [event for _, event in ended]

    def launch(self, plan: Any) -> None:
        """Launch all that comes before the plan's forward pass."""
        operations = plan.cache
        for each in operations:
            if isinstance(each, engine.Cache.WriteBackOp):
                self._write_back(each)
            elif isinstance(each, engine.Cache.SnapshotOp):
                self._snapshot(each)
        self._copy_and_zero(plan.pages_to_copy, plan.pages_to_zero)
        for each in operations:
            if isinstance(each, engine.Cache.LoadBackOp):
                self._load_back(each)
            elif isinstance(each, engine.Cache.RestoreOp):
                self._restore(each)

    def _write_back(self, batch: Any) -> None:
        """A source that stays pinned until the acknowledgement may be read on any stream."""
        for index, is_pinned in enumerate(batch.source_pinned):
            copies = self._copies(batch, index, "device", "host")
            event = _event(engine.Cache.WriteBackDoneEvent, batch.op_ids[index])
            self._launch("a write-back", copies, "stores" if is_pinned else COMPUTE, event)

    def _snapshot(self, batch: Any) -> None:
        self._device.preempted(batch.request_ids)
        for index, op_id in enumerate(batch.op_ids):
            copies = self._copies(batch, index, "device", "snapshots")
            self._launch(
                "a snapshot", copies, COMPUTE, _event(engine.Cache.SnapshotDoneEvent, op_id)
            )

    def _copy_and_zero(self, to_copy: dict[str, Any], to_zero: dict[str, Any]) -> None:
        pages, copies, zeroed = self._pages, [], []
        for group, group_id in enumerate(pages.group_ids):
            for source, target in to_copy[group_id]:
                copies.append(pages.copy(group, ("device", source), ("device", target)))
            zeroed += [pages.slots_of(group, page) for page in to_zero[group_id]]
        if copies:
            self._device.copy("a copy", copies)
        if zeroed:
            self._device.zero(zeroed)

    def _load_back(self, batch: Any) -> None:
        """This plan's forward pass reads what is loaded, so it waits."""
        for index, op_id in enumerate(batch.op_ids):
            copies = self._copies(batch, index, "host", "device")
            self._launch("a load", copies, COMPUTE, _event(engine.Cache.LoadBackDoneEvent, op_id))

    def _restore(self, batch: Any) -> None:
        for index, op_id in enumerate(batch.op_ids):
            rows = zip(_rows(batch, index), batch.source_tiers[index], strict=True)
            copies = [
                self._pages.copy(group, (_POOLS_OF_A_RESTORE[tier], source), ("device", target))
                for (group, source, target), tier in rows
            ]
            self._launch(
                "a restore", copies, "restores", _event(engine.Cache.RestoreDoneEvent, op_id)
            )

    def _copies(self, batch: Any, index: int, source_pool: Pool, target_pool: Pool) -> list[Copy]:
        return [
            self._pages.copy(group, (source_pool, source), (target_pool, target))
            for group, source, target in _rows(batch, index)
        ]

    def _launch(self, what: str, copies: list[Copy], stream: str, event: Any) -> None:
        ticket = self._device.copy(what, copies, stream, after=[self._device.record(COMPUTE)])
        self._unacknowledged.append((ticket, event))


def _rows(batch: Any, index: int) -> list[tuple[int, int, int]]:
    """Return the group, the source page and the target page of each copy of one operation."""
    columns = batch.group_ids[index], batch.src_pages[index], batch.dst_pages[index]
    return list(zip(*columns, strict=True))


def _event(kind: Any, op_id: int) -> Any:
    event = kind()
    event.op_id = op_id
    return event
