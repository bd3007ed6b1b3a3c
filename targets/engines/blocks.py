"""Arithmetic on blocks, which the adapters do not share with the spec that judges them."""

import math
from collections.abc import Iterable


def blocks_needed(tokens: int, block_size: int) -> int:
    """Return how many blocks hold this many tokens."""
    return math.ceil(tokens / block_size)


def slots_in_blocks(blocks: Iterable[int], block_size: int) -> list[int]:
    """Return each slot of each block, in order."""
    return [block * block_size + offset for block in blocks for offset in range(block_size)]
