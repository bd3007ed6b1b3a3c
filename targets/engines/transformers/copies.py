"""See which blocks the engine copies. Its own code moves real tensors, whose blocks are stamped."""

from typing import Any

import numpy as np
import torch

from kvproof import Copy
from kvproof.kit import Streams, Tier


class CopyWatcher:
    """Each block holds its own number, so one that holds another's has been copied to."""

    def __init__(self, processor: Any, block_size: int, block_bytes: int, streams: Streams) -> None:
        self._size = block_size
        self._streams = streams
        tensors: dict[Tier, torch.Tensor] = {"device": processor.cache.cache_tensor}
        if processor.offloading_manager._cpu_pool is not None:
            tensors["host"] = processor.offloading_manager._cpu_tensor
        self._places: list[tuple[Tier, int]] = []  # By stamp.
        self._stamps = {}  # Of each tier: a view of the first word of each block, and its values.
        for tier, tensor in tensors.items():
            words = tensor.numpy().reshape(-1, block_bytes).view(np.int64)[:, 0]
            words[:] = np.arange(len(words)) + len(self._places)
            self._places += [(tier, block) for block in range(len(words))]
            self._stamps[tier] = (words, words.copy())

    def launch(self, what: str) -> None:
        """Launch the copies since the last time. The engine makes all on the compute stream."""
        copies = []
        for tier, (words, own) in self._stamps.items():
            for block in np.flatnonzero(words != own).tolist():
                source_tier, source = self._places[words[block]]
                size = self._size
                copies.append(Copy(source * size, block * size, size, 0, source_tier, tier))
                words[block] = own[block]
        if copies:
            self._streams.device.copy(what, copies)
