"""Where copies run: on CUDA streams, or on the CPU with the same freedom to be late."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, cast

import torch


class Completion(Protocol):
    """The part of `torch.cuda.Event` that the cache relies on."""

    def query(self) -> bool:
        """Say whether the copy has finished."""

    def synchronize(self) -> None:
        """Make the caller wait for the copy."""


class CopyQueue(Protocol):
    """Orders copies against each other and against the model's compute."""

    is_asynchronous: bool
    """Whether a copy may still be running when `start` returns."""

    def start(
        self, route: str, copy: Callable[[], None], after: Sequence[Completion]
    ) -> Completion:
        """Run `copy` behind the compute issued so far and behind `after`, in no other order."""

    def compute_after(self, copies: Iterable[Completion]) -> None:
        """Note that the caller is about to compute, and make that wait for these copies.

        It also waits for all earlier compute, whose blocks it may have been given.
        """

    def finish_compute(self) -> None:
        """Make the caller wait for the compute issued so far."""


class CudaQueue:
    """One stream for each route, so that offloads, onboards and compute all overlap."""

    is_asynchronous = True

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._streams: dict[str, torch.cuda.Stream] = {}
        # A copy may be ordered by any thread, whose own stream is not the one that computes.
        # The constructor's stream counts as one, since it zeroed the pools.
        self._computing = {torch.cuda.current_stream(device)}

    def start(
        self, route: str, copy: Callable[[], None], after: Sequence[Completion]
    ) -> Completion:
        """Issue the copy on its route's stream, behind every stream that has computed."""
        if route not in self._streams:
            self._streams[route] = torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]
        stream = self._streams[route]
        for computing in self._computing:
            stream.wait_stream(computing)
        for earlier in after:
            stream.wait_event(cast(torch.cuda.Event, earlier))
        with torch.cuda.stream(stream):
            copy()
        event: Completion = stream.record_event()
        return event

    def compute_after(self, copies: Iterable[Completion]) -> None:
        """Make the caller's stream wait for the copies and the other steps. The host does not."""
        stream = torch.cuda.current_stream(self._device)
        self._computing.add(stream)
        for other in self._computing - {stream}:
            stream.wait_stream(other)
        for copy in copies:
            stream.wait_event(cast(torch.cuda.Event, copy))

    def finish_compute(self) -> None:
        """Block the host until its own stream, and every one that has computed, is idle."""
        for stream in self._computing | {torch.cuda.current_stream(self._device)}:
            stream.synchronize()


class LateCopy:
    """A CPU copy that runs only when something waits for it."""

    def __init__(self, copy: Callable[[], None], after: Sequence[Completion]) -> None:
        self._copy: Callable[[], None] | None = copy
        self._after = [earlier for earlier in after if isinstance(earlier, LateCopy)]

    def query(self) -> bool:
        """Say whether the copy has run. Asking never runs it."""
        return self._copy is None

    def synchronize(self) -> None:
        """Run the copies that this one is behind, and then this one. Each runs only once."""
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


class CpuQueue:
    """Copies run at once. With `late`, each stays in flight until it is awaited or delivered."""

    def __init__(self, *, late: bool = False) -> None:
        self.is_asynchronous = late
        self._in_flight: list[LateCopy] = []

    def start(
        self, route: str, copy: Callable[[], None], after: Sequence[Completion]
    ) -> Completion:
        """Run the copy now, or with `late` only note it. Routes mean nothing on the CPU."""
        started = LateCopy(copy, after)
        if self.is_asynchronous:
            self._in_flight = [*self._unfinished(), started]
        else:
            started.synchronize()
        return started

    def compute_after(self, copies: Iterable[Completion]) -> None:
        """Run these copies now, and leave the others in flight."""
        for copy in copies:
            copy.synchronize()

    def finish_compute(self) -> None:
        """On the CPU, compute has finished when its call returns."""

    def deliver(self, index: int) -> bool:
        """Run one of the copies in flight, counting round. Return False if there is none."""
        unfinished = self._unfinished()
        if unfinished:
            unfinished[index % len(unfinished)].synchronize()
        return bool(unfinished)

    def _unfinished(self) -> list[LateCopy]:
        return [copy for copy in self._in_flight if not copy.query()]
