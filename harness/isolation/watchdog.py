"""Run work in a child process that may hang in native code or die, and leave nothing behind."""

import contextlib
import ctypes
import faulthandler
import os
import re
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import wait
from pathlib import PurePath
from typing import NoReturn

from kvproof.harness.cases.case import Breach, Case
from kvproof.harness.cases.ops import name_of
from kvproof.harness.cases.wording import printable
from kvproof.harness.isolation.journal import Journal
from kvproof.harness.isolation.stacks import FRAMES_MAX
from kvproof.reference.target import UsageError

Send = Callable[[object], None]
Work = Callable[[Journal, Send], None]

_POLL_SECONDS = 0.05
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Death:
    """The child crashed or stalled while it ran this case."""

    case: Case
    breach: Breach


class _Done:
    pass


_mentioned: set[str] = set()


def _mention_once(unraisable: "sys.UnraisableHookArgs") -> None:
    """A destructor that raises does so in thousands of cases, which would bury the findings."""
    text = f"a destructor of the target raised {unraisable.exc_value!r:.200}"
    if text not in _mentioned and isinstance(unraisable.exc_value, Exception):
        _mentioned.add(text)
        os.write(2, f"kvproof: {printable(text)}\n".encode())


@contextlib.contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Python's fork hooks swallow a `KeyboardInterrupt`, so Ctrl-C must wait until they end."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    arrived: list[int] = []
    handlers = {n: signal.signal(n, lambda number, _: arrived.append(number)) for n in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
        for first in arrived[:1]:
            signal.raise_signal(first)


class Child:
    """A forked process, so it has the target that the parent loaded, with any patches."""

    def __init__(self, work: Work, patience: float) -> None:
        self.is_running = True
        # The child's own timer speaks first, if Python is still running there.
        self._polls_max = (patience * 1.2 + 0.5) / _POLL_SECONDS
        self._patience = patience
        self._journal = Journal()
        self._dump = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._pulses, self._silent_polls, self._polled_at = 0, 0, 0.0
        self.connection, sender = Pipe(duplex=False)
        sys.stdout.flush()
        sys.stderr.flush()
        parent = os.getpid()
        with _interrupts_deferred():
            self._pid = os.fork()
            if not self._pid:
                self._serve(work, sender.send, parent)
            with contextlib.suppress(OSError):
                os.setpgid(self._pid, self._pid)
            sender.close()

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def stop(self) -> int:
        """Kill the child and all that it started. Return its exit code."""
        if not self.is_running:
            return 0
        self.is_running = False
        with contextlib.suppress(OSError):
            os.killpg(self._pid, signal.SIGKILL)
        self.connection.close()
        self._dump.close()
        return os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])

    def poll(self) -> Iterator[object]:
        """Yield the next message if one has arrived, or a `Death`."""
        if self.connection.poll():
            try:
                message = self.connection.recv()
            except (EOFError, OSError):
                yield self._crashed()
                return
            if isinstance(message, BaseException):
                self.stop()
                raise message
            if isinstance(message, _Done):
                self.stop()
            else:
                yield message
        elif self._is_stalled():
            yield self._stalled()

    def _is_stalled(self) -> bool:
        # Polls are counted, not seconds, so a machine that was paused is not taken for hung.
        if self._journal.pulses != self._pulses:
            self._pulses, self._silent_polls = self._journal.pulses, 0
        elif time.monotonic() - self._polled_at >= _POLL_SECONDS:
            self._polled_at = time.monotonic()
            self._silent_polls += 1
        return self._silent_polls > self._polls_max

    def _crashed(self) -> Death:
        stack = self._stack()
        code = self.stop()
        cause = signal.Signals(-code).name if code < 0 else f"exit status {code}"
        return self._death("no-crash", f"killed the process with {cause}", stack, cause)

    def _stalled(self) -> Death:
        os.kill(self._pid, signal.SIGUSR1)
        for _ in range(40):
            time.sleep(_POLL_SECONDS / 2)
            if stack := self._stack():
                break
        self.stop()
        where = f"; it is stuck at {stack[-1]}" if stack else ""
        return self._death(
            "terminates", f"did not return within {self._patience:g} s{where}", stack
        )

    def _death(self, property: str, what: str, stack: Sequence[str], cause: str = "stall") -> Death:
        recorded = self._journal.read()
        if recorded is None:
            raise RuntimeError(f"kvproof's own worker {what}")
        case, index = recorded
        during = "a call" if index is None else name_of(case.ops[index])
        function = stack[-1].rpartition(" in ")[2] if stack else during
        return Death(
            case,
            Breach(
                property, f"{during} {what}", f"{cause} in {function}", index, stack=tuple(stack)
            ),
        )

    def _stack(self) -> list[str]:
        dump = os.pread(self._dump.fileno(), 1 << 20, 0).decode(errors="replace")
        frames = []
        for path, line, function in re.findall(r'File "(.*)", line (\d+) in (.*)', dump):
            if PurePath(path).parts[-2:] == ("isolation", "guard.py"):
                break
            frames.append(f"{'/'.join(PurePath(path).parts[-2:])}:{line} in {function}")
        return frames[:FRAMES_MAX][::-1]

    def _serve(self, work: Work, send: Send, parent: int) -> NoReturn:
        try:
            os.setpgid(0, 0)  # Only the parent heeds Ctrl-C, and it then kills this group.
            if sys.platform == "linux":
                ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            if os.getppid() != parent:
                return  # type: ignore[misc]
            self.connection.close()
            os.dup2(2, 1)  # What a target prints must not mix with `--json`.
            sys.stdout = sys.stderr
            sys.unraisablehook = _mention_once
            faulthandler.enable(self._dump, all_threads=False)
            faulthandler.register(signal.SIGUSR1, self._dump, all_threads=False)
            work(self._journal, send)
            send(_Done())
        except UsageError as error:
            send(UsageError(str(error)))
        except BaseException:
            send(RuntimeError(f"kvproof's own worker failed:\n{traceback.format_exc()}"))
        finally:
            os._exit(0)


def watch(children: Sequence[Child]) -> Iterator[tuple[Child, object]]:
    """Wait briefly, and yield what the running children have to say."""
    running = [child for child in children if child.is_running]
    wait([child.connection for child in running], _POLL_SECONDS)
    for child in running:
        for message in child.poll():
            yield child, message


def messages_from(work: Work, patience: float) -> Iterator[object]:
    """Run `work` in a child, and yield all that it sends."""
    with Child(work, patience) as child:
        while child.is_running:
            for _, message in watch([child]):
                yield message
