"""torch's streams and events, on the simulated device, for an engine that is told to use a CPU."""

from collections.abc import Sequence
from typing import Any

import torch

from kvproof.reference.device import COMPUTE, Device, Ticket
from kvproof.targets.engines.inert import INERT, Swap


class Streams:
    """One engine's. Until it is given a device, whatever is launched is over at once."""

    def __init__(self) -> None:
        self.device: Device = INERT
        self._count = 0
        self.current = self.new_stream()

    def use_device(self, device: Device, compute: "Stream") -> None:
        """Take the device, and hear which of the engine's streams runs the model."""
        self.device = device
        compute.name = COMPUTE

    def swaps(self) -> list[Swap]:
        """Return what to put in place of `torch.cpu`'s own, which do nothing."""
        return [
            (torch.cpu, "Stream", self.new_stream),
            (torch.cpu, "Event", self._new_event),
            (torch.cpu, "stream", self.use),
            (torch.cpu, "StreamContext", self.use),
            (torch.cpu, "current_stream", self._current_stream),
            (torch.cpu, "synchronize", self.synchronize),
        ]

    def new_stream(self, *_: object, **__: object) -> "Stream":
        """Return one that nothing orders with any other."""
        self._count += 1
        return Stream(self, f"stream {self._count}")

    def use(self, stream: "Stream | None") -> "_Use":
        """Return a context in which this stream is the current one."""
        return _Use(self, stream)

    def synchronize(self, *_: object) -> None:
        """Wait for every stream."""
        self.device.synchronize()

    def _new_event(self, *_: object, **__: object) -> "Event":
        return Event(self)

    def _current_stream(self, *_: object) -> "Stream":
        return self.current


class Stream:
    """As `torch.cuda.Stream`."""

    def __init__(self, streams: Streams, name: str) -> None:
        self.name = name
        self._streams = streams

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
