"""The live requests by name, and the reason why a name is not among them."""

from collections.abc import Hashable
from typing import NoReturn

from kvproof.implementation.errors import MisuseError
from kvproof.implementation.request import Request


class Roster(dict[Hashable, Request]):
    """Holds the running requests. Looking up any other name raises `MisuseError`."""

    def __init__(self) -> None:
        self.suspended: dict[Hashable, Request] = {}
        self.is_open = True

    def __missing__(self, request: Hashable) -> NoReturn:
        self.require_open()
        if request in self.suspended:
            raise MisuseError(f"request {request!r} is suspended; resume it first")
        raise MisuseError(f"request {request!r} was never admitted, or is already released")

    def require_open(self) -> None:
        """Raise `MisuseError` once the cache has been shut down."""
        if not self.is_open:
            raise MisuseError("the cache has been shut down")

    def live(self) -> dict[Hashable, Request]:
        """Return a new dict of the running and the suspended requests."""
        return self | self.suspended

    def remove(self, request: Hashable) -> Request:
        """Take out a request, running or suspended. Any other name raises `MisuseError`."""
        removed = self.pop(request, None) or self.suspended.pop(request, None)
        return removed or self.__missing__(request)
