"""Stands in for TensorRT-LLM's C extension of this name: a reference that its owner invalidates.

The original holds a bare pointer. This one holds the object, which only delays its collection.
"""

from typing import Any, Generic, TypeVar

T = TypeVar("T")


class ReferenceType(Generic[T]):
    """An object has at most one valid reference, which it keeps in `__rawref__`."""

    _target: T | None

    def __new__(cls, target: Any = None) -> "ReferenceType[T]":
        """Return the target's valid reference, making one if it has none."""
        existing: ReferenceType[T] | None = getattr(target, "__rawref__", None)
        if existing is not None and existing.is_valid:
            return existing
        reference = super().__new__(cls)
        reference._target = target
        if target is not None:
            target.__rawref__ = reference
        return reference

    def __call__(self) -> T | None:
        """Return the target, or None once the reference is invalid."""
        return self._target

    @property
    def is_valid(self) -> bool:
        """False for `NULL`, and after `invalidate`."""
        return self._target is not None

    def invalidate(self) -> None:
        """Cut the reference for everyone who holds it."""
        self._target = None


ref = ReferenceType
NULL: ReferenceType[Any] = ReferenceType()
