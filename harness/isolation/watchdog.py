"""Run work in a child process that may hang in native code or die, and leave nothing behind."""

import contextlib
import ctypes
import faulthandler
import os
import re
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import wait
from pathlib import PurePath
from typing import NoReturn

from kvproof.harness.cases.case import Case
from kvproof.harness.cases.failures import Killed, Stalled
from kvproof.harness.cases.ops import name_of
from kvproof.harness.cases.wording import printable
from kvproof.harness.isolation import guard
from kvproof.harness.isolation.busy_machine import cpu_seconds_of, patience_used
from kvproof.harness.isolation.interrupts import interrupts_deferred
from kvproof.harness.isolation.journal import Journal
from kvproof.harness.isolation.stacks import FRAMES_MAX
from kvproof.reference.target import UsageError

Send = Callable[[object], None]
Work = Callable[[Journal, Send], None]
"""What a child runs. It journals its ops, and sends the parent whatever can be pickled."""

_POLL_SECONDS = 0.05
_LOOKS_FOR_A_STACK = 40
_DUMP_BYTES_MAX = 1 << 20
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Death:
    """The child crashed or stalled while it ran this case."""

    case: Case
    op_index: int | None
    failure: Killed | Stalled


class _Done:
    """The last message of a child whose work returned."""


_mentioned: set[str] = set()


def _mention_once(unraisable: "sys.UnraisableHookArgs") -> None:
    """A destructor that raises does so in thousands of cases, which would bury the findings."""
    text = f"a destructor of the target raised {unraisable.exc_value!r:.200}"
    if text not in _mentioned and isinstance(unraisable.exc_value, Exception):
        _mentioned.add(text)
        os.write(2, f"kvproof: {printable(text)}\n".encode())


def _folder_and_file(path: str) -> str:
    return "/".join(PurePath(path).parts[-2:])


def _name_at(case: Case, op_index: int | None) -> str:
    return "a call" if op_index is None else name_of(case.ops[op_index])


class Child:
    """A forked process, so it has the target that the parent loaded, with any patches."""

    def __init__(self, work: Work, patience: float) -> None:
        self.is_running = True
        # The child's own timer speaks first, if Python is still running there.
        self._silent_seconds_max = patience * 1.2 + 0.5
        self._patience = patience
        self._journal = Journal()
        self._dump = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._pulses = 0
        self._silent_polls = 0
        self._cpu_when_it_fell_silent = 0.0
        self._polled_at = 0.0
        self.connection, sender = Pipe(duplex=False)
        sys.stdout.flush()
        sys.stderr.flush()
        parent = os.getpid()
        with interrupts_deferred():  # Python's fork hooks would swallow a `KeyboardInterrupt`.
            self._pid = os.fork()
            if self._pid == 0:
                self._serve(work, sender.send, parent)
            with contextlib.suppress(OSError):  # Both sides set it, since either may run first.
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
        _, status = os.waitpid(self._pid, 0)
        return os.waitstatus_to_exitcode(status)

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
        if self._journal.pulses != self._pulses or self._is_paused():
            self._pulses, self._silent_polls = self._journal.pulses, 0
        elif time.monotonic() - self._polled_at >= _POLL_SECONDS:
            self._polled_at = time.monotonic()
            self._silent_polls += 1
            if self._silent_polls == 1:
                self._cpu_when_it_fell_silent = cpu_seconds_of(self._pid)
        factor = guard.CONSTRUCTOR_PATIENCE_FACTOR if self._journal.is_building else 1
        allowed = self._silent_seconds_max * factor
        silent_seconds = self._silent_polls * _POLL_SECONDS
        if silent_seconds <= allowed:
            return False
        cpu_seconds = cpu_seconds_of(self._pid) - self._cpu_when_it_fell_silent
        return patience_used(silent_seconds, cpu_seconds) > allowed

    def _is_paused(self) -> bool:
        """Say whether SIGSTOP holds the child. The news is left to be read again."""
        if not hasattr(os, "waitid"):  # macOS has it only from Python 3.13.
            return False
        flags = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT
        news = os.waitid(os.P_PID, self._pid, flags)
        return (
            news is not None and news.si_code == os.CLD_STOPPED and news.si_status == signal.SIGSTOP
        )

    def _crashed(self) -> Death:
        stack = self._stack()
        code = self.stop()
        cause = signal.Signals(-code).name if code < 0 else f"exit status {code}"
        case, op_index = self._last_case(f"killed the process with {cause}")
        return Death(case, op_index, Killed(_name_at(case, op_index), cause, stack))

    def _stalled(self) -> Death:
        os.kill(self._pid, signal.SIGUSR1)  # It answers with its stack, even from native code.
        for _ in range(_LOOKS_FOR_A_STACK):
            time.sleep(_POLL_SECONDS / 2)
            if stack := self._stack():
                break
        self.stop()
        case, op_index = self._last_case(f"did not return within {self._patience:g} s: {stack}")
        return Death(case, op_index, Stalled(_name_at(case, op_index), self._patience, stack))

    def _last_case(self, what_happened: str) -> tuple[Case, int | None]:
        recorded = self._journal.read()
        if recorded is None:
            raise RuntimeError(f"kvproof's own worker {what_happened}")
        return recorded

    def _stack(self) -> tuple[str, ...]:
        """Return the target's frames from faulthandler's dump, which has the innermost first."""
        dump = os.pread(self._dump.fileno(), _DUMP_BYTES_MAX, 0).decode(errors="replace")
        frames = []
        for path, line, function in re.findall(r'File "(.*)", line (\d+) in (.*)', dump):
            if _folder_and_file(path) == _folder_and_file(guard.__file__):
                break
            frames.append(f"{_folder_and_file(path)}:{line} in {function}")
        return tuple(reversed(frames[:FRAMES_MAX]))

    def _serve(self, work: Work, send: Send, parent: int) -> NoReturn:
        """Be the child: tie its life to the parent's, do the work, and exit."""
        try:
            os.setpgid(0, 0)  # Only the parent heeds Ctrl-C, and it then kills this group.
            if sys.platform == "linux":
                ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            if os.getppid() != parent:  # It died before the line above could take effect.
                return  # type: ignore[misc]
            self.connection.close()
            os.dup2(2, 1)  # What a target prints must not mix with `--json`.
            sys.stdout = sys.stderr
            if torch := sys.modules.get("torch"):
                torch.set_num_threads(1)  # OpenMP would wait for threads that the fork has lost.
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
