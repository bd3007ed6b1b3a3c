"""Measure what an object keeps alive, leaving out code and what only code reaches."""

import gc
import sys
from array import array
from collections import deque
from collections.abc import Iterator
from io import BytesIO
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

# A waiting coroutine's frame may hold the guard's trace function, and so all of the harness.
_CODE = (type, ModuleType, FunctionType, CodeType, FrameType)
_BUFFERS = (bytes, bytearray, str, array, BytesIO)
_LOG_LENGTH_MAX = 1_000_000


class Footprint(NamedTuple):
    """References between objects, and the bytes of tensors, arrays and strings."""

    references: int
    buffer_bytes: int


def footprint_of(root: object) -> Footprint:
    """Walk everything that `root` refers to."""
    seen = {id(root): root}
    stack = [root]
    references = 0
    while stack:
        holder = stack.pop()
        referents = [] if _is_bounded_log(holder) else gc.get_referents(holder)
        references += len(referents)
        for item in referents:
            # `isinstance` could run the target's own `__class__`.
            if id(item) not in seen and not issubclass(type(item), _CODE):
                seen[id(item)] = item
                stack.append(item)
    storages = dict(pair for item in seen.values() for pair in _storage_of(item))
    return Footprint(references, sum(storages.values()))


def _is_bounded_log(item: object) -> bool:
    """It may take longer to fill than any case lasts, but it cannot grow for ever."""
    return type(item) is deque and item.maxlen is not None and item.maxlen <= _LOG_LENGTH_MAX


def _storage_of(item: Any) -> Iterator[tuple[int, int]]:
    """Yield the address and the size of an item's buffer. A view keeps all of its base alive."""
    # A target that has not imported one of these holds none of its objects.
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if issubclass(type(item), _BUFFERS):
        yield id(item), sys.getsizeof(item)
    elif numpy and issubclass(type(item), numpy.ndarray):
        owner = item.base if isinstance(item.base, numpy.ndarray) else item
        yield id(owner), owner.nbytes
    elif torch and issubclass(type(item), torch.Tensor) and item.layout == torch.strided:
        storage = item.untyped_storage()
        yield storage.data_ptr(), storage.nbytes()
