"""Stand-ins for the CUDA copies under the real worker half of each offloading connector."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import Any

import torch
from vllm.distributed.kv_transfer.kv_connector.v1.offloading import worker as native_worker
from vllm.v1.kv_offload.base import TransferResult

from kvproof import Copy
from kvproof.kit import COMPUTE, Device, Swap, Ticket
from kvproof.targets.engines.vllm.core.layers import Pool

_STORE, _LOAD = "a store", "a load from the host"


class NativeCopyEngine:
    """For `OffloadingConnector`. As in the real one, each copy waits for the compute stream."""

    def __init__(self, worker: Any, pool: Pool, device: Device) -> None:
        worker.worker, worker._kv_caches = self, None
        self._chunk: int = worker.spec.blocks_per_chunk
        self._pool = pool
        self._device = device
        self._jobs: dict[int, Ticket] = {}

    def swaps(self) -> list[Swap]:
        """The worker would turn block ids into addresses."""
        return [(native_worker, "resolve_device_pointers", lambda spec, caches: spec)]

    def submit_store(self, job_id: int, on_device: Any, on_host: Any) -> bool:
        """Start to copy blocks to the host."""
        pairs = self._pairs(on_device, on_host)
        copies = [self._pool.copy(block, host, target_tier="host") for block, host in pairs]
        return self._submit(job_id, _STORE, copies, stream="stores")

    def submit_load(
        self, job_id: int, on_host: Any, on_device: Any, *, expedited: bool = False
    ) -> bool:
        """Start to copy blocks from the host. Those that a step waits for have their own stream."""
        pairs = self._pairs(on_device, on_host)
        copies = [self._pool.copy(host, block, source_tier="host") for block, host in pairs]
        return self._submit(job_id, _LOAD, copies, stream="urgent loads" if expedited else "loads")

    def wait(self, job_ids: Collection[int]) -> None:
        """Block until these jobs have ended."""
        for job_id in sorted(self._jobs.keys() & job_ids):
            self._jobs[job_id].wait()

    def make_compute_wait(self, job_ids: Collection[int]) -> None:
        """After 0.35, the compute stream waits for a flush, and the host does not."""
        self._device.hold(COMPUTE, [self._jobs[job] for job in sorted(self._jobs.keys() & job_ids)])

    def get_finished(self) -> list[Any]:
        """Return the jobs that have ended since the last call."""
        ended = [job_id for job_id, ticket in self._jobs.items() if ticket.is_done()]
        for job_id in ended:
            del self._jobs[job_id]
        return [TransferResult(job_id, success=True) for job_id in ended]

    def _submit(self, job_id: int, what: str, copies: list[Copy], stream: str) -> bool:
        self._jobs[job_id] = self._device.copy(what, copies, stream, [self._device.record()])
        return True

    def _pairs(self, on_device: Any, on_host: Any) -> Iterator[tuple[int, int]]:
        """Yield each block with its place on the host. A group may start inside a chunk."""
        blocks, chunks = iter(on_device.block_ids.tolist()), iter(on_host.block_ids.tolist())
        for count, first_index in zip(on_device.group_sizes, on_device.block_indices, strict=True):
            chunk = 0
            for index, block in enumerate(islice(blocks, count), first_index):
                if index == first_index or index % self._chunk == 0:
                    chunk = next(chunks)
                yield block, chunk * self._chunk + index % self._chunk


class _Event:
    """Stands for a `torch.Event`."""

    def __init__(self, device: Device, ticket: Ticket | None = None) -> None:
        self.ticket = ticket or device.record()
        self._device = device

    def record(self, stream: str = COMPUTE) -> None:
        self.ticket = self._device.record(stream)

    def query(self) -> bool:
        return self.ticket.is_done()

    def synchronize(self) -> None:
        self.ticket.wait()


class SimpleCopyEngine:
    """For `SimpleCPUOffloadConnector`. A copy waits only for the event that it is given."""

    def __init__(self, worker: Any, pool: Pool, device: Device) -> None:
        worker._backend = self
        self._pool = pool
        self._device = device

    def swaps(self) -> list[Swap]:
        """The worker records its own events."""
        return [
            (torch, "Event", lambda: _Event(self._device)),
            (torch.cuda, "current_stream", lambda: COMPUTE),
        ]

    def launch_copy(
        self,
        src_blocks: Sequence[int],
        dst_blocks: Sequence[int],
        *,
        is_store: bool,
        event_idx: int,
        events_list: list[tuple[int, _Event]],
        wait_event: _Event | None = None,
    ) -> None:
        """Start a copy, and list the event that ends it."""
        pairs = zip(src_blocks, dst_blocks, strict=True)
        after = [wait_event.ticket] if wait_event else []
        if is_store:
            copies = [self._pool.copy(*pair, target_tier="host") for pair in pairs]
            ticket = self._device.copy(_STORE, copies, "stores", after)
        else:
            copies = [self._pool.copy(*pair, source_tier="host") for pair in pairs]
            ticket = self._device.copy(_LOAD, copies, "loads", after)
        events_list.append((event_idx, _Event(self._device, ticket)))
