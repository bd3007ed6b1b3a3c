"""Call a target so that a Python loop, a blocked lock or an exception becomes a violation.

Native loops and crashes of the process are left to the watchdog.
"""

import signal
import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from kvproof.harness.cases.violation import Violation
from kvproof.harness.isolation.stacks import describe_frame, describe_stack
from kvproof.reference.target import UsageError
from kvproof.reference.vocabulary import InjectedFault

T = TypeVar("T")
Frames = list[tuple[FrameType, int]]

RECURSION_LIMIT = 1000
"""Frames that a target may use, whatever the driver's own depth and limit."""

TICK_SECONDS = 0.05
PATIENCE_SECONDS = 5.0
CONSTRUCTOR = "the constructor"


class _Hang(BaseException):
    """Not an `Exception`, so that the target's own handlers do not swallow it."""

    def __init__(self, frames: Frames, earlier: Frames, limit: str) -> None:
        self.frames = frames
        self.limit = limit
        # The loop is in the deepest frame that was there all along, not in what it calls.
        lasting = {frame for frame, _ in earlier}
        self.stuck = ([entry for entry in frames if entry[0] in lasting] or frames)[-1:]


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
        self._entered = 0
        self._serial = 0  # Odd during a call.
        self._serial_seen = 0
        self._ticks = 0
        self._fuel_left = self._fuel_seen = 0
        self._earlier: Frames = []

    def __enter__(self) -> "Guard":
        self._entered += 1
        if self._entered == 1:
            self._recursion_limit = sys.getrecursionlimit()
            depth = sum(1 for _ in traceback.walk_stack(sys._getframe()))
            sys.setrecursionlimit(depth + RECURSION_LIMIT)
            self._has_timer = threading.current_thread() is threading.main_thread()
            if self._has_timer:
                self._handler = signal.signal(signal.SIGALRM, self._tick)
                self._timer = signal.setitimer(signal.ITIMER_REAL, TICK_SECONDS, TICK_SECONDS)
        return self

    def __exit__(self, *error: object) -> None:
        self._entered -= 1
        if not self._entered:
            if self._has_timer:
                signal.setitimer(signal.ITIMER_REAL, 0)
                signal.signal(signal.SIGALRM, self._handler or signal.SIG_DFL)
                signal.setitimer(signal.ITIMER_REAL, *self._timer)
            sys.setrecursionlimit(self._recursion_limit)

    def call(self, name: str, function: Callable[..., T], *args: object) -> T:
        """Return `function(*args)`. If it raises, the violation's cause is what it raised."""
        try:
            self._serial += 1
            try:
                # Fuel scales with the case, and the cost of setting an engine up does not.
                if self.fuel is None or name == CONSTRUCTOR:
                    return function(*args)
                return self._on_fuel(function, args)
            finally:
                self._serial += 1
        except _Hang as hang:
            self._serial += self._serial % 2
            where = f"; it is stuck at {describe_frame(*hang.stuck[0])}" if hang.stuck else ""
            message = f"{name} did not return within {hang.limit}{where}"
            evidence = {"limit": hang.limit}
            raise Violation(
                "terminates", name, message, describe_stack(hang.frames), evidence
            ) from None
        except (UsageError, KeyboardInterrupt):
            raise
        except BaseException as error:  # A Rust panic is not an `Exception`.
            raise _crash(name, error) from error

    def _on_fuel(self, function: Callable[..., T], args: tuple[object, ...]) -> T:
        self._fuel_left = self.fuel or 0
        tracer = sys.gettrace()
        sys.settrace(self._burn)
        try:
            return function(*args)
        finally:
            sys.settrace(tracer)

    def _burn(self, frame: FrameType, event: str, arg: object) -> Any:
        self._fuel_left -= 1
        if self._fuel_left == 1000:
            self._earlier = _target_frames(frame)
        elif self._fuel_left < 0 and event == "line":
            frames = _target_frames(frame)
            if _is_importing(frames):
                self._fuel_left = self.fuel or 0
            elif frames:
                raise _Hang(frames, self._earlier, f"{self.fuel:,} lines of Python")
        return self._burn

    def _tick(self, signal_number: int, frame: FrameType | None) -> None:
        # Ticks are counted, not seconds, so a process that was paused is not taken for hung.
        # Nor is a call that is burning fuel, however slowly this machine runs it.
        burned, self._fuel_seen = abs(self._fuel_seen - self._fuel_left), self._fuel_left
        if self._serial % 2 == 0 or self._serial != self._serial_seen or burned > 500:
            self._serial_seen, self._ticks = self._serial, 0
            self._pulse()
            return
        frames = _target_frames(frame)
        self._ticks += 1
        if _is_importing(frames) and self._ticks * TICK_SECONDS < 60:
            self._pulse()  # An import that is cut short would break the calls after it.
        elif self._ticks * TICK_SECONDS >= self.patience:
            raise _Hang(frames, self._earlier, f"{self.patience:g} s")
        elif self._ticks == 1:
            self._earlier = frames


def _target_frames(frame: FrameType | None) -> Frames:
    frames = []
    while frame is not None and frame.f_code is not Guard.call.__code__:
        if frame.f_globals is not globals():
            frames.append((frame, frame.f_lineno or 0))
        frame = frame.f_back
    return frames[::-1]


def _is_importing(frames: Frames) -> bool:
    return any(frame.f_code.co_name == "_find_and_load" for frame, _ in frames)


def _crash(name: str, error: BaseException) -> Violation:
    frames = [e for e in traceback.walk_tb(error.__traceback__) if e[0].f_globals is not globals()]
    kind = type(error).__name__
    # Which frame overflows the stack is chance, so there the call itself is the better name.
    function = frames[-1][0].f_code.co_name if frames and kind != "RecursionError" else name
    detail = str(error)[:500]
    message = f"{name} raised {kind}{': ' if detail else ''}{detail}"
    return Violation("no-crash", f"{kind} in {function}", message, describe_stack(frames))


def ran_out_of_fuel(evidence: dict[str, str]) -> bool:
    return evidence.get("limit", "").endswith("Python")


def is_injected(violation: Violation) -> bool:
    """Say whether a call failed only because a fault point did."""
    error = violation.__cause__
    return error is not None and any(isinstance(e, InjectedFault) for e in (error, error.__cause__))
