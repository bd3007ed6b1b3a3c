"""The tensors that hold KV and recurrent states."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import torch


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
    return slots_per_block * layout.layers * prod(layout.shape) * layout.dtype.itemsize


class Pool:
    """Slots come first, so that a block is one contiguous piece over all its layers."""

    def __init__(
        self, layout: Layout, blocks: int, slots_per_block: int, device: torch.device, *, pin: bool
    ) -> None:
        size = (blocks * slots_per_block, layout.layers, *layout.shape)
        tensor = torch.zeros(size, dtype=layout.dtype, device=device, pin_memory=pin)
        self.layers = tensor.unbind(1)
        self.block_bytes = block_bytes(layout, slots_per_block)
        self._tensor = tensor

    @cached_property
    def raw(self) -> torch.Tensor:
        """The whole pool as a flat view of bytes."""
        return self._tensor.view(-1).view(torch.uint8)

    @cached_property
    def _memory(self) -> memoryview:
        return self.raw.numpy().data

    def copy_from(self, source: "Pool", sources: Sequence[int], targets: Sequence[int]) -> None:
        """Copy blocks of `source` to blocks here. On CUDA, it runs on the current stream."""
        size = self.block_bytes
        on_cpu = self._tensor.is_cpu and source._tensor.is_cpu
        for tensor in (self._tensor, source._tensor):
            if tensor.is_cuda:  # If the cache is dropped, its memory must outlast the copy.
                tensor.record_stream(torch.cuda.current_stream(tensor.device))
        for read, write, count in _stretches(sources, targets):
            read_at = slice(read * size, (read + count) * size)
            write_at = slice(write * size, (write + count) * size)
            if on_cpu:  # Slicing a tensor takes about as long as copying 64 KiB.
                self._memory[write_at] = source._memory[read_at]
            else:
                self.raw[write_at].copy_(source.raw[read_at], non_blocking=True)

    def read_block(self, block: int) -> bytes:
        """Return a block's bytes, for the disk tier."""
        return self._block(block).cpu().numpy().tobytes()

    def write_block(self, block: int, data: bytes) -> None:
        """Fill a block with bytes from the disk tier."""
        self._block(block).copy_(torch.frombuffer(bytearray(data), dtype=torch.uint8))

    def _block(self, block: int) -> torch.Tensor:
        return self.raw[block * self.block_bytes : (block + 1) * self.block_bytes]


def _stretches(sources: Sequence[int], targets: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Yield (source, target, count) for each stretch that is consecutive on both sides."""
    first = 0
    for at in range(1, len(sources) + 1):
        if (
            at == len(sources)
            or sources[at] != sources[at - 1] + 1
            or targets[at] != targets[at - 1] + 1
        ):
            yield sources[first], targets[first], at - first
            first = at
