"""Where copies run: on CUDA streams, or on the CPU with the same freedom to be late."""

from collections.abc import Callable, Sequence
from typing import Protocol

import torch


class Completion(Protocol):
    """The part of `torch.cuda.Event` that the cache relies on."""

    def query(self) -> bool:
        """Say whether the copy has finished."""

    def wait(self) -> None:
        """Make later compute wait for the copy."""

    def synchronize(self) -> None:
        """Make the caller wait for the copy."""


class CopyQueue(Protocol):
    def start(
        self, route: str, copy: Callable[[], None], after: Sequence[Completion]
    ) -> Completion:
        """Run `copy` behind the compute issued so far and behind `after`, in no other order."""


class CudaQueue:
    """One stream for each route, so that offloads, onboards and compute all overlap."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._streams: dict[str, torch.cuda.Stream] = {}

    def start(
        self, route: str, copy: Callable[[], None], after: Sequence[Completion]
    ) -> Completion:
        if route not in self._streams:
            self._streams[route] = torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]
        stream = self._streams[route]
        stream.wait_stream(torch.cuda.current_stream(self._device))
        with torch.cuda.stream(stream):
            for earlier in after:
                earlier.wait()
            copy()
        event: Completion = stream.record_event()
        return event


class LateCopy:
    """A CPU copy that runs only when something waits for it."""

    def __init__(self, copy: Callable[[], None], after: Sequence[Completion]) -> None:
        self._copy: Callable[[], None] | None = copy
        self._after = [earlier for earlier in after if isinstance(earlier, LateCopy)]

    def query(self) -> bool:
        return self._copy is None

    def synchronize(self) -> None:
        stack = [self]
        while stack:
            top = stack[-1]
            if top._after:
                stack.append(top._after.pop())
                continue
            stack.pop()
            if top._copy is not None:
                top._copy()
                top._copy = None

    wait = synchronize


class CpuQueue:
    """Copies run at once. With `late`, each stays in flight until it is awaited or delivered."""

    def __init__(self, late: bool = False) -> None:
        self._late = late
        self._in_flight: list[LateCopy] = []

    def start(
        self, route: str, copy: Callable[[], None], after: Sequence[Completion]
    ) -> Completion:
        started = LateCopy(copy, after)
        if self._late:
            self._in_flight = [*self._unfinished(), started]
        else:
            started.synchronize()
        return started

    def deliver(self, index: int) -> bool:
        unfinished = self._unfinished()
        if unfinished:
            unfinished[index % len(unfinished)].synchronize()
        return bool(unfinished)

    def _unfinished(self) -> list[LateCopy]:
        return [copy for copy in self._in_flight if not copy.query()]
