"""Decide when a signal that asks a run to end becomes a `KeyboardInterrupt`."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator

# `timeout` signals a process and then its group, and a closed terminal may also signal twice.
_ECHO_SECONDS = 1.0


@contextlib.contextmanager
def signals_as_interrupts() -> Iterator[None]:
    """Treat a CI job's timeout and a closed terminal as Ctrl-C, which keeps the findings."""
    raised_at = -math.inf

    def interrupt(number: int, frame: object) -> None:
        nonlocal raised_at
        if time.monotonic() - raised_at >= _ECHO_SECONDS:
            raised_at = time.monotonic()
            raise KeyboardInterrupt

    with _handled_by(interrupt):
        yield


@contextlib.contextmanager
def interrupts_deferred() -> Iterator[None]:
    """Let the block end first, and deliver the signal then."""
    arrived: list[int] = []
    try:
        with _handled_by(lambda number, frame: arrived.append(number)):
            yield
    finally:
        if arrived:
            signal.raise_signal(arrived[0])


@contextlib.contextmanager
def _handled_by(handler: Callable[[int, object], None]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for number in _heeded_signals():
            previous = signal.signal(number, handler)
            stack.callback(signal.signal, number, previous or signal.SIG_DFL)
        yield


def _heeded_signals() -> list[int]:
    """`nohup` ignores SIGHUP, and a shell's background job ignores SIGINT. That stays so."""
    if threading.current_thread() is not threading.main_thread():
        return []  # Python runs handlers in the main thread alone.
    optional = [signal.SIGINT, signal.SIGHUP]
    return [signal.SIGTERM, *(n for n in optional if signal.getsignal(n) != signal.SIG_IGN)]
