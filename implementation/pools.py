"""The tensors that hold KV and recurrent states."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from math import gcd, prod
from typing import Any

import numpy as np
import torch

from kvproof.implementation.arithmetic import stretches
from kvproof.implementation.errors import MisuseError
from kvproof.implementation.pinned import pinned_bytes

STAGING_BYTES_MAX = 2**27
"""A batch passes through a buffer on the device, in pieces of at most this size, or one block."""

_INTEGER_OF_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@dataclass(frozen=True)
class Layout:
    """What one slot of a group holds: a tensor of `shape` for each layer.

    For attention, `shape` is `(2, kv_heads, head_dim)`: the key, then the value.
    """

    layers: int
    shape: tuple[int, ...]
    dtype: torch.dtype = torch.float16


def block_bytes(layout: Layout, slots_per_block: int) -> int:
    """Return the size of one block, over all its layers."""
    try:
        sizes = [operator.index(size) for size in (layout.layers, *layout.shape)]
    except TypeError:
        raise MisuseError(f"{layout} needs whole numbers for its layers and its shape") from None
    return slots_per_block * prod(sizes) * layout.dtype.itemsize


def to_device(values: np.ndarray[Any, Any], device: torch.device) -> torch.Tensor:
    """Return the values on the device. The host does not wait for the current stream."""
    tensor = torch.from_numpy(values)
    if device.type == "cpu":
        return tensor
    return tensor.pin_memory().to(device, non_blocking=True)


class Pool:
    """Slots come first, so that a block is one contiguous piece over all its layers."""

    def __init__(self, blocks: int, size: int, device: torch.device, *, pin: bool = False) -> None:
        """Make `blocks` of `size` bytes on `device`, or with `pin` on the host for it to reach."""
        if pin and size:
            own, mapped = pinned_bytes(blocks * size, device)
        else:
            own = mapped = torch.zeros(blocks * size, dtype=torch.uint8, device=device)
        self.rows = own.view(blocks, size)
        self._mapped_rows = mapped.view(blocks, size)  # As the device's kernels see them.

    def layers(self, layout: Layout, slots: int) -> tuple[torch.Tensor, ...]:
        """Return a view of `(slots, *shape)` for each layer."""
        return (
            self.rows.view(-1)
            .view(layout.dtype)
            .view(slots, layout.layers, *layout.shape)
            .unbind(1)
        )

    def copy_from(self, source: "Pool", sources: Sequence[int], targets: Sequence[int]) -> None:
        """Copy blocks of `source` to blocks here. On CUDA, it runs on the current stream."""
        if self._mapped_rows.is_cpu:
            self._copy_stretches(source, sources, targets)
        else:
            self._gather_and_scatter(source, sources, targets)

    def read_blocks(self, blocks: Sequence[int]) -> Iterator[bytes]:
        """Yield the blocks' bytes, for the disk tier."""
        indices = to_device(np.array(blocks, dtype=np.int64), self.rows.device)
        for piece in indices.split(self._blocks_per_piece):  # type: ignore[no-untyped-call]
            for row in self.rows.index_select(0, piece).cpu().numpy():
                yield row.tobytes()

    def write_blocks(self, blocks: Sequence[int], contents: Iterator[bytes]) -> None:
        """Fill the blocks with bytes from the disk tier. On CUDA, it runs on the current stream."""
        indices = to_device(np.array(blocks, dtype=np.int64), self.rows.device)
        for piece in indices.split(self._blocks_per_piece):  # type: ignore[no-untyped-call]
            data = bytearray().join(islice(contents, len(piece)))
            rows = torch.from_numpy(
                np.frombuffer(data, np.uint8).reshape(len(piece), self.rows.shape[1])
            )
            self.rows.index_copy_(0, piece, rows.to(self.rows.device))

    @cached_property
    def _memory(self) -> memoryview:
        return self.rows.view(-1).numpy().data

    @cached_property
    def _words(self) -> torch.Tensor:
        """The rows in the widest integers that they divide into, which a kernel moves fastest."""
        return self._mapped_rows.view(_INTEGER_OF_SIZE[gcd(self.rows.shape[1], 8)])

    @property
    def _blocks_per_piece(self) -> int:
        return max(STAGING_BYTES_MAX // max(self.rows.shape[1], 1), 1)

    def _copy_stretches(
        self, source: "Pool", sources: Sequence[int], targets: Sequence[int]
    ) -> None:
        """On the CPU a staging buffer would double the cost, and so would slicing a tensor."""
        size = self.rows.shape[1]
        for read, write, count in stretches(sources, targets):
            read_at = slice(read * size, (read + count) * size)
            self._memory[write * size : (write + count) * size] = source._memory[read_at]

    def _gather_and_scatter(
        self, source: "Pool", sources: Sequence[int], targets: Sequence[int]
    ) -> None:
        """Launch one upload, and two kernels for each piece, however scattered the blocks are."""
        indices = to_device(np.array([sources, targets], dtype=np.int64), self._words.device)
        for reads, writes in indices.split(self._blocks_per_piece, dim=1):  # type: ignore[no-untyped-call]
            self._words.index_copy_(0, writes, source._words.index_select(0, reads))
