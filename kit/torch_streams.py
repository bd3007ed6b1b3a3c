"""torch's streams and events, on the simulated device."""

from collections.abc import Sequence
from typing import Any

from kvproof.kit.inert import INERT, Swap
from kvproof.reference.device import COMPUTE, Device, Ticket


class Streams:
    """One engine's. Until it is given a device, whatever is launched is over at once.

    `device` is that device, and `current.name` is the stream to launch a copy on.
    """

    def __init__(self) -> None:
        self.device: Device = INERT
        self._count = 0
        self.current = self._default = self._new_stream()

    def use_device(self, device: Device, compute: "Stream | None" = None) -> None:
        """Take the device, and hear which stream runs the model if that is not the default one."""
        self.device = device
        (compute or self._default).name = COMPUTE

    def swaps(self, device_type: str = "cuda") -> list[Swap]:
        """Return what to put in place of the names in `torch.cuda`, or in `torch.cpu`."""
        import torch

        module = getattr(torch, device_type)
        swaps: list[Swap] = [
            (module, "Stream", self._new_stream),
            (module, "Event", self._new_event),
            (module, "stream", self._use),
            (module, "StreamContext", self._use),
            (module, "current_stream", self._current_stream),
            (module, "synchronize", self._synchronize),
            (module, "default_stream", self._default_stream),
            (module, "set_stream", self._set_stream),
            (torch, "Stream", self._new_stream),
            (torch, "Event", self._new_event),
        ]
        return [swap for swap in swaps if hasattr(swap[0], swap[1])]  # `torch.cpu` has fewer.

    def _new_stream(self, *_: object, **__: object) -> "Stream":
        """Nothing orders it with any other."""
        self._count += 1
        return Stream(self, f"stream {self._count}")

    def _use(self, stream: "Stream | None") -> "_Use":
        return _Use(self, stream)

    def _synchronize(self, *_: object, **__: object) -> None:
        self.device.synchronize()

    def _default_stream(self, *_: object, **__: object) -> "Stream":
        return self._default

    def _set_stream(self, stream: "Stream") -> None:
        self.current = stream

    def _new_event(self, *_: object, **__: object) -> "Event":
        return Event(self)

    def _current_stream(self, *_: object, **__: object) -> "Stream":
        return self.current


class Stream:
    """As `torch.cuda.Stream`."""

    def __init__(self, streams: Streams, name: str) -> None:
        self.name = name
        self._streams = streams
        self._as_context = _Use(streams, self)

    def __enter__(self) -> "Stream":
        self._as_context.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._as_context.__exit__()

    def wait_stream(self, other: "Stream") -> None:
        if other is not self:
            self._wait_for([self._streams.device.record(other.name)])

    def wait_event(self, event: "Event") -> None:
        if event.ticket:
            self._wait_for([event.ticket])

    def record_event(self, event: "Event | None" = None) -> "Event":
        event = event or Event(self._streams)
        event.record(self)
        return event

    def synchronize(self) -> None:
        self.record_event().synchronize()

    def query(self) -> bool:
        return self.record_event().query()

    def _wait_for(self, tickets: Sequence[Ticket]) -> None:
        self._streams.device.hold(self.name, tickets)


class Event:
    """As `torch.cuda.Event`. One that was never recorded is complete."""

    def __init__(self, streams: Streams) -> None:
        self.ticket: Ticket | None = None
        self._streams = streams

    def record(self, stream: Stream | None = None) -> None:
        self.ticket = self._streams.device.record((stream or self._streams.current).name)

    def wait(self, stream: Stream | None = None) -> None:
        (stream or self._streams.current).wait_event(self)

    def query(self) -> bool:
        return not self.ticket or self.ticket.is_done()

    def synchronize(self) -> None:
        if self.ticket:
            self.ticket.wait()

    def elapsed_time(self, end: "Event") -> float:
        return 1.0


class _Use:
    """An engine may keep one and enter it again and again, which a generator would not allow."""

    def __init__(self, streams: Streams, stream: Stream | None) -> None:
        self._streams = streams
        self._stream = stream
        self._outer: list[Stream] = []

    def __enter__(self) -> None:
        self._outer.append(self._streams.current)
        self._streams.current = self._stream or self._streams.current

    def __exit__(self, *error: Any) -> None:
        self._streams.current = self._outer.pop()
