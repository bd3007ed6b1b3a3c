"""The ways in which a call can fail to return. Isolation records them, and the judge hears them."""

from typing import Literal

from msgspec import Struct

THREAD = "a thread of the target"
"""Stands for the call, when it is another thread that raises."""


class Hung(Struct, frozen=True):
    """A guard cut a call short."""

    call: str
    stopped_by: Literal["fuel", "timer"]
    limit: str  # In words, such as "5 s".
    stuck_at: str | None = None
    stack: tuple[str, ...] = ()
    is_idle: bool = False  # It was waiting, and not computing.


class Raised(Struct, frozen=True):
    """A call raised an exception."""

    call: str
    exception: str  # The name of its class.
    function: str | None = None  # The innermost one, unless native code raised it.
    detail: str = ""
    stack: tuple[str, ...] = ()
    is_injected: bool = False  # It came from a fault point.
    is_os_error: bool = False
    raised_at: str | None = None  # The innermost frame of the target's own code.
    is_adapters_own: bool = False  # No frame lies outside the module of the target's factory.


class Stalled(Struct, frozen=True):
    """The process stopped answering, in code that no guard inside it can cut short."""

    during: str
    patience: float
    stack: tuple[str, ...] = ()


class Killed(Struct, frozen=True):
    """The process ended."""

    during: str
    cause: str  # A signal's name, or an exit status.
    stack: tuple[str, ...] = ()
