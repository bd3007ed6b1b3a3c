"""Take an image of an instance, so that two can be compared in all that they keep."""

import io
import pickle
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any


class _Imager(pickle.Pickler):
    """Its output is compared and never loaded, so `tuple` stands in for any constructor."""

    def reducer_override(self, value: Any) -> Any:
        if value is tuple:
            return NotImplemented
        if isinstance(value, type | ModuleType | CodeType):
            return tuple, (id(value),)
        if isinstance(value, FunctionType):
            return tuple, (), (value.__code__, value.__closure__, value.__defaults__)
        if isinstance(value, CellType):
            return tuple, (), [value.cell_contents]
        if hasattr(type(value), "tolist"):  # A tensor's own pickle holds its address.
            return tuple, (value.tolist(),)
        return NotImplemented


def image_of(instance: object) -> bytes | None:
    """Return bytes that only instances with equal contents share, or None if some are hidden."""
    image = io.BytesIO()
    try:
        _Imager(image).dump(instance)
    except Exception:  # A lock, say, or native state.
        return None
    return image.getvalue()
