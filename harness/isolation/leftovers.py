"""End what a target started in this process as it was imported: its threads and its children."""

import atexit
import contextlib
import os
import signal
import threading
from pathlib import Path

_SECONDS_FOR_THREADS = 1.0


def children() -> set[int]:
    """Return the ids of this process's children. Only Linux tells them."""
    found: set[int] = set()
    for listing in Path("/proc/self/task").glob("*/children"):
        with contextlib.suppress(OSError):  # That thread has just ended.
            found.update(map(int, listing.read_text().split()))
    return found


def end_children_at_exit() -> None:
    """Call it before loading a target, so that the target's own exit handlers go first."""
    atexit.register(_end_children, spared=children())


def exit_despite_threads(code: int) -> None:
    """Python waits at exit for each thread that is no daemon. Give those only a moment."""

    def leave() -> None:
        atexit._run_exitfuncs()
        os._exit(code)

    if any(not each.daemon for each in threading.enumerate() if each != threading.main_thread()):
        timer = threading.Timer(_SECONDS_FOR_THREADS, leave)
        timer.daemon = True
        timer.start()


def _end_children(spared: set[int]) -> None:
    """A shell may have left children of its own, such as a `tee` that reads the output."""
    for pid in children() - spared:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGTERM)
