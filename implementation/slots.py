"""Expand requests' tables into slots."""

from array import array
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from kvproof.implementation.arithmetic import blocks_for
from kvproof.implementation.request import Request
from kvproof.implementation.tables import AttentionTable, StateTable
from kvproof.reference.vocabulary import NO_SLOT


def all_slots(request: Request, group: int) -> NDArray[np.int64]:
    """Return the slot of each position so far: `NO_SLOT` in a window's hole, or with no state."""
    table = request.tables[group]
    if isinstance(table, StateTable):
        slots = np.full(request.reserved, NO_SLOT)
        for covered, block in table.all_states().items():
            slots[covered - 1] = block
        return slots
    slots = _expand(table, 0, request.reserved)
    slots[table.sinks * table.block_size : table.first * table.block_size] = NO_SLOT
    return slots


def step_slots(requests: Iterable[Request], group: int, size: int) -> "array[int]":
    """Return the slots that the planned step writes, end to end. `size` is the block size."""
    slots = array("q")
    for request in requests:
        start = request.in_flight[-1] if request.in_flight else request.computed
        if request.room and group == 0 and request.reserved == start + 1:
            slots.append(request.slot_offset + start)
            continue
        table = request.tables[group]
        if not isinstance(table, AttentionTable):
            slots.extend([block for covered, block in table.states.items() if covered > start])
        elif request.reserved == start + 1:  # A decode step, for which numpy is the slower way.
            slots.append(table.blocks[start // size] * size + start % size)
        else:
            slots.frombytes(_expand(table, start, request.reserved).tobytes())
    return slots


def _expand(table: AttentionTable, start: int, end: int) -> NDArray[np.int64]:
    """Return the slots of the positions from `start` up to `end`."""
    size = table.block_size
    blocks = np.array(table.blocks[start // size : blocks_for(end, size)], dtype=np.int64)
    slots = (blocks[:, None] * size + np.arange(size)).ravel()
    skipped = start % size
    return slots[skipped : skipped + end - start]
