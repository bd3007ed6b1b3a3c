"""Stand-ins for the parts of an engine that have no bearing on KV, and the way to put them in."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any


class Inert:
    """It has every attribute, takes every call and every assignment, and is false."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        setattr(type(self), name, INERT)  # A lookup that fails first is slow.
        return INERT

    def __call__(self, *args: object, **kwargs: object) -> Any:
        """Do nothing."""
        return INERT

    def __getitem__(self, key: object) -> Any:
        return INERT

    def __setitem__(self, key: object, value: object) -> None:
        pass

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def __bool__(self) -> bool:
        return False

    def __enter__(self) -> Any:
        return INERT

    def __exit__(self, *error: object) -> None:
        pass


INERT: Any = Inert()

Swap = tuple[object, str, object]
"""A module, one of its names, and what stands in for it."""


@contextmanager
def swapped(swaps: Sequence[Swap]) -> Iterator[None]:
    """Like `mock.patch`, which is too slow for every step."""
    originals = [getattr(owner, name) for owner, name, _ in swaps]
    try:
        for owner, name, stand_in in swaps:
            setattr(owner, name, stand_in)
        yield
    finally:
        for (owner, name, _), original in zip(swaps, originals, strict=True):
            setattr(owner, name, original)
