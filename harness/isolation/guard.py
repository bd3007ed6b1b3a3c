"""Call a target so that a Python loop, a blocked lock or an exception becomes a `CallError`.

Native loops and crashes of the process are left to the watchdog.
"""

import signal
import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any, Literal, TypeVar

from kvproof.harness.cases.failures import Hung, Raised
from kvproof.harness.isolation.stacks import Frames, describe_frame, describe_stack
from kvproof.reference.target import UsageError
from kvproof.reference.vocabulary import InjectedFault

T = TypeVar("T")

RECURSION_LIMIT = 1000
"""Frames that a target may use, whatever the driver's own depth and limit."""

PATIENCE_SECONDS = 5.0
CONSTRUCTOR = "the constructor"

_TICK_SECONDS = 0.05
_IMPORT_SECONDS_MAX = 60
_FUEL_LEFT_AT_FIRST_SAMPLE = 1000  # Two samples of the stack show where a call is stuck.
_BUSY_LINES_PER_TICK = 500
_DETAIL_CHARACTERS_MAX = 500


class CallError(Exception):
    """A guarded call did not return."""

    def __init__(self, failure: Hung | Raised) -> None:
        super().__init__(failure)
        self.failure = failure


class _Cut(BaseException):
    """Ends a call. It is no `Exception`, so that the target's own handlers do not swallow it."""

    def __init__(
        self, stopped_by: Literal["fuel", "timer"], limit: str, frames: Frames, earlier: Frames
    ) -> None:
        self.stopped_by = stopped_by
        self.limit = limit
        self.frames = frames
        self.earlier = earlier

    def failure_of(self, call: str) -> Hung:
        # The loop is in the deepest frame that was there all along, not in what it calls.
        were_there = {frame for frame, _ in self.earlier}
        lasting = [(frame, line) for frame, line in self.frames if frame in were_there]
        suspects = lasting or self.frames
        stuck_at = describe_frame(*suspects[-1]) if suspects else None
        return Hung(call, self.stopped_by, self.limit, stuck_at, describe_stack(self.frames))


class Guard:
    """Use it as a context, round any number of calls.

    The timer allows each call `patience` seconds. With `fuel`, a call may also run only that
    many lines of Python, which is exact and far quicker. `pulse` is called while all is well.
    """

    def __init__(
        self,
        patience: float = PATIENCE_SECONDS,
        fuel: int | None = None,
        pulse: Callable[[], None] = lambda: None,
    ) -> None:
        self.patience = patience
        self.fuel = fuel
        self._pulse = pulse
        self._depth = 0  # Contexts nest, and only the outermost sets the timer.
        self._is_calling = False
        self._calls = 0
        self._calls_at_last_tick = 0
        self._ticks_in_call = 0
        self._fuel_left = 0
        self._fuel_at_last_tick = 0
        self._earlier: Frames = []

    def __enter__(self) -> "Guard":
        self._depth += 1
        if self._depth == 1:
            self._install()
        return self

    def __exit__(self, *error: object) -> None:
        self._depth -= 1
        if self._depth == 0:
            self._uninstall()

    def call(self, name: str, function: Callable[..., T], *args: object) -> T:
        """Return `function(*args)`, or raise `CallError`."""
        try:
            self._calls += 1
            self._is_calling = True
            try:
                # Fuel scales with the case, and the cost of setting an engine up does not.
                if self.fuel is None or name == CONSTRUCTOR:
                    return function(*args)
                return self._call_on_fuel(function, args)
            finally:
                self._is_calling = False
        except _Cut as cut:
            self._is_calling = False  # The timer may have struck just before the line above.
            raise CallError(cut.failure_of(name)) from None
        except (UsageError, KeyboardInterrupt):
            raise
        except BaseException as error:  # A Rust panic is not an `Exception`.
            raise CallError(_raised(name, error)) from error

    def _install(self) -> None:
        self._outer_recursion_limit = sys.getrecursionlimit()
        frames_in_use = sum(1 for _ in traceback.walk_stack(sys._getframe(1)))
        sys.setrecursionlimit(frames_in_use + RECURSION_LIMIT)
        self._has_timer = threading.current_thread() is threading.main_thread()
        if self._has_timer:
            self._outer_handler = signal.signal(signal.SIGALRM, self._tick)
            self._outer_timer = signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS, _TICK_SECONDS)

    def _uninstall(self) -> None:
        if self._has_timer:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, self._outer_handler or signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_REAL, *self._outer_timer)
        sys.setrecursionlimit(self._outer_recursion_limit)

    def _call_on_fuel(self, function: Callable[..., T], args: tuple[object, ...]) -> T:
        self._fuel_left = self.fuel or 0
        outer_tracer = sys.gettrace()
        sys.settrace(self._burn)
        try:
            return function(*args)
        finally:
            sys.settrace(outer_tracer)

    def _burn(self, frame: FrameType, event: str, arg: object) -> Any:
        self._fuel_left -= 1
        if self._fuel_left == _FUEL_LEFT_AT_FIRST_SAMPLE:
            self._earlier = _target_frames(frame)
        elif self._fuel_left < 0 and event == "line":
            frames = _target_frames(frame)
            if _is_importing(frames):
                self._fuel_left = self.fuel or 0
            elif frames:
                raise _Cut("fuel", f"{self.fuel:,} lines of Python", frames, self._earlier)
        return self._burn

    def _tick(self, signal_number: int, frame: FrameType | None) -> None:
        # Ticks are counted, not seconds, so a process that was paused is not taken for hung.
        # Nor is a call that is burning fuel, however slowly this machine runs it.
        is_burning_fuel = abs(self._fuel_at_last_tick - self._fuel_left) > _BUSY_LINES_PER_TICK
        is_same_call = self._is_calling and self._calls == self._calls_at_last_tick
        self._fuel_at_last_tick = self._fuel_left
        self._calls_at_last_tick = self._calls
        if is_burning_fuel or not is_same_call:
            self._ticks_in_call = 0
            self._pulse()
            return
        frames = _target_frames(frame)
        self._ticks_in_call += 1
        seconds = self._ticks_in_call * _TICK_SECONDS
        if _is_importing(frames) and seconds < _IMPORT_SECONDS_MAX:
            self._pulse()  # An import that is cut short would break the calls after it.
        elif seconds >= self.patience:
            raise _Cut("timer", f"{self.patience:g} s", frames, self._earlier)
        elif self._ticks_in_call == 1:
            self._earlier = frames


def _is_the_guards(frame: FrameType) -> bool:
    return frame.f_globals is globals()


def _target_frames(frame: FrameType | None) -> Frames:
    frames = []
    while frame is not None and frame.f_code is not Guard.call.__code__:
        if not _is_the_guards(frame):
            frames.append((frame, frame.f_lineno or 0))
        frame = frame.f_back
    return frames[::-1]


def _is_importing(frames: Frames) -> bool:
    return any(frame.f_code.co_name == "_find_and_load" for frame, _ in frames)


def _raised(call: str, error: BaseException) -> Raised:
    walked = traceback.walk_tb(error.__traceback__)
    frames = [(frame, line) for frame, line in walked if not _is_the_guards(frame)]
    return Raised(
        call,
        exception=type(error).__name__,
        function=frames[-1][0].f_code.co_name if frames else None,
        detail=str(error)[:_DETAIL_CHARACTERS_MAX],
        stack=describe_stack(frames),
        is_injected=isinstance(error, InjectedFault) or isinstance(error.__cause__, InjectedFault),
        is_os_error=isinstance(error, OSError),
    )
