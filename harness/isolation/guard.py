"""Call a target so that a Python loop, a blocked lock or an exception becomes a `CallError`.

Native loops and crashes of the process are left to the watchdog.
"""

import math
import signal
import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, Literal, TypeVar

from kvproof.harness.cases.failures import THREAD, Hung, Raised
from kvproof.harness.isolation.busy_machine import BUSY_SHARE_MIN, STRETCH_MAX
from kvproof.harness.isolation.recorder import Recorder
from kvproof.harness.isolation.stacks import (
    Frames,
    describe_frame,
    describe_stack,
    innermost_of_target,
)
from kvproof.reference.target import UsageError
from kvproof.reference.vocabulary import InjectedFault

T = TypeVar("T")

RECURSION_LIMIT = 1000
"""Frames that a target may use, whatever the driver's own depth and limit."""

PATIENCE_SECONDS = 5.0
CONSTRUCTOR = "the constructor"
CONSTRUCTOR_PATIENCE_FACTOR = 12
"""Building an instance may start a device, so it gets this many times the patience."""

_CALLS_THAT_BUILD = (CONSTRUCTOR, "the factory")
_TICK_SECONDS = 0.05
_IMPORT_SECONDS_MAX = 60
_SECONDS_BEFORE_LATE_FUEL = 0.15
_SECONDS_AT_A_KNOWN_HANG = 0.1
_SECONDS_OF_RECORDING = 1.0
_SECONDS_FOR_THREADS = 0.002
_BUSY_LINES_PER_TICK = 500
_DETAIL_CHARACTERS_MAX = 500


class CallError(Exception):
    """A guarded call did not return."""

    def __init__(self, failure: Hung | Raised) -> None:
        super().__init__(failure)
        self.failure = failure


class OutOfTime(BaseException):
    """The guard's deadline has passed, so the call was not made."""


class _Cut(BaseException):
    """Ends a call. It is no `Exception`, so that the target's own handlers do not swallow it."""

    def __init__(
        self,
        stopped_by: Literal["fuel", "timer"],
        limit: str,
        frames: Frames,
        earlier: Frames,
        *,
        is_idle: bool = False,
    ) -> None:
        self.is_idle = is_idle
        self.stopped_by = stopped_by
        self.limit = limit
        self.frames = frames
        self.earlier = earlier

    def failure_of(self, call: str) -> Hung:
        # The loop is in the deepest frame that was there all along, not in what it calls.
        were_there = {frame for frame, _ in self.earlier}
        lasting = [(frame, line) for frame, line in self.frames if frame in were_there]
        suspect = innermost_of_target(lasting or self.frames)
        stuck_at = describe_frame(*suspect) if suspect else None
        return Hung(
            call, self.stopped_by, self.limit, stuck_at, describe_stack(self.frames), self.is_idle
        )


class Guard:
    """Use it as a context, round any number of calls.

    The timer allows each call `patience` seconds. With `fuel`, a call may also run only that
    many lines of Python, which is exact and far quicker. `pulse` is called while all is well.
    A `recorder` hears of the lines that the calls run.
    """

    def __init__(
        self,
        patience: float = PATIENCE_SECONDS,
        fuel: int | None = None,
        pulse: Callable[[], None] = lambda: None,
        recorder: Recorder | None = None,
    ) -> None:
        self.patience = patience
        self.fuel = fuel
        self.is_fuel_late = False  # Counting lines is slow, so start only in a call that is busy.
        self.unfuelled = set(_CALLS_THAT_BUILD)  # Their cost does not scale with the case.
        self.deadline = math.inf  # By `time.monotonic`.
        self.waits_for_threads = False  # So that a thread's error follows the call that led to it.
        self.adapter_module: str | None = None
        self.calls = 0
        self.slow_milliseconds: Counter[str] = Counter()  # By name, of calls longer than a tick.
        self._pulse = pulse
        self._recorder = recorder
        self._is_recording = False  # Whether the recorder has the trace hook to itself.
        self._seconds_recorded = 0.0
        self._depth = 0  # Contexts nest, and only the outermost sets the timer.
        self._calling: str | None = None
        self._calls_at_last_tick = 0
        self._cpu_at_last_tick = 0.0
        self._waited = 0.0
        self._is_burning = False
        self._fuel_left = 0
        self._fuel_at_last_tick = 0
        self._earlier: Frames = []
        self._known_hangs: set[tuple[tuple[CodeType, int], ...]] = set()
        self._thread_errors: list[Raised] = []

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
        started = time.monotonic()
        if started > self.deadline:
            raise OutOfTime
        try:
            self.calls += 1
            self._calling = name
            try:
                if self.fuel and not self.is_fuel_late and name not in self.unfuelled:
                    self._start_burning([])
                elif self._recorder:
                    self._start_recording(self._recorder)
                answer = function(*args)
            finally:
                self._calling = None
                if self._is_burning or self._is_recording:
                    self._stop_tracing()
        except _Cut as cut:
            self._calling = None  # The timer may have struck just before the line above.
            self._stop_tracing()
            raise CallError(cut.failure_of(name)) from None
        except (UsageError, KeyboardInterrupt):
            raise
        except BaseException as error:  # A Rust panic is not an `Exception`.
            if earlier_cut := _cut_behind(error):
                raise CallError(earlier_cut.failure_of(name)) from None
            raise CallError(self._raised(name, error)) from error
        if (seconds := time.monotonic() - started) > _TICK_SECONDS:
            self.slow_milliseconds[name] += round(1000 * seconds)
        if self._thread_errors or self.waits_for_threads:
            self._raise_for_threads(name)
        return answer

    def _install(self) -> None:
        self._outer_recursion_limit = sys.getrecursionlimit()
        frames_in_use = sum(1 for _ in traceback.walk_stack(sys._getframe(1)))
        sys.setrecursionlimit(frames_in_use + RECURSION_LIMIT)
        self._outer_tracer = sys.gettrace()
        self._outer_thread_hook, threading.excepthook = threading.excepthook, self._thread_raised
        self._outer_thread_tracer = threading.gettrace()
        if self._recorder:
            threading.settrace(self._recorder.trace)
        self._has_timer = threading.current_thread() is threading.main_thread()
        if self._has_timer:
            self._outer_handler = signal.signal(signal.SIGALRM, self._tick)
            self._outer_timer = signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS, _TICK_SECONDS)

    def _uninstall(self) -> None:
        if self._has_timer:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, self._outer_handler or signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_REAL, *self._outer_timer)
        threading.excepthook = self._outer_thread_hook
        threading.settrace(self._outer_thread_tracer)
        sys.setrecursionlimit(self._outer_recursion_limit)

    # Fuel and coverage, which share the one trace hook.

    def _start_recording(self, recorder: Recorder) -> None:
        self._is_recording = True
        self._seconds_recorded = 0.0
        sys.settrace(recorder.trace)

    def _start_burning(self, running: Frames) -> None:
        self._is_burning, self._is_recording = True, False
        self._fuel_left = self.fuel or 0
        self._fuel_at_half = self._fuel_left // 2
        for frame, _ in running:
            frame.f_trace = self._burn
        sys.settrace(self._burn)

    def _stop_tracing(self) -> None:
        sys.settrace(self._outer_tracer)
        self._is_burning = self._is_recording = False

    def _burn(self, frame: FrameType, event: str, arg: object) -> Any:
        if self._recorder:
            self._recorder.hear(frame, event)
            if not self._is_burning:  # A generator keeps the tracer of an earlier call.
                return None
        self._fuel_left -= 1
        if self._fuel_left == self._fuel_at_half:  # Two samples show where a call is stuck.
            self._earlier = _target_frames(frame)
        elif self._fuel_left < 0 and event == "line" and self._calling:
            frames = _target_frames(frame)
            if _is_importing(frames):
                self._fuel_left = self.fuel or 0
            elif frames:
                raise _Cut("fuel", f"{self.fuel:,} lines of Python", frames, self._earlier)
        return self._burn

    # The timer.

    def _tick(self, signal_number: int, frame: FrameType | None) -> None:
        # A call that is burning fuel is left to that, however slowly this machine runs it.
        has_burnt_fuel = abs(self._fuel_at_last_tick - self._fuel_left) > _BUSY_LINES_PER_TICK
        is_same_call = self.calls == self._calls_at_last_tick
        cpu_seconds = time.thread_time() - self._cpu_at_last_tick
        self._fuel_at_last_tick = self._fuel_left
        self._calls_at_last_tick = self.calls
        self._cpu_at_last_tick += cpu_seconds
        if self._calling and is_same_call and not has_burnt_fuel:
            self._wait_on(self._calling, _target_frames(frame), cpu_seconds)
        else:
            self._waited = 0.0
        self._pulse()

    def _wait_on(self, call: str, frames: Frames, cpu_seconds: float) -> None:
        if self._is_recording and _is_busy(cpu_seconds) and not _is_importing(frames):
            self._charge_to_recording(call, cpu_seconds)
            return
        if not self._waited:
            self._earlier = frames
        self._waited += _charge_for_tick(cpu_seconds)
        if _is_importing(frames) and self._waited < _IMPORT_SECONDS_MAX:
            return  # An import that is cut short would break the calls after it.
        patience = self.patience
        if call in _CALLS_THAT_BUILD:
            patience *= CONSTRUCTOR_PATIENCE_FACTOR
        # Where one call has used up all the patience, the next need not.
        place = tuple((frame.f_code, line) for frame, line in frames)
        is_known_hang = place in self._known_hangs and self._waited >= _SECONDS_AT_A_KNOWN_HANG
        if self._waited >= patience or is_known_hang:
            if frames:
                self._known_hangs.add(place)
            raise _Cut(
                "timer", f"{patience:g} s", frames, self._earlier, is_idle=not _is_busy(cpu_seconds)
            )
        may_burn = self.fuel and call not in self.unfuelled and not self._is_burning
        if may_burn and _is_busy(cpu_seconds) and self._waited >= _SECONDS_BEFORE_LATE_FUEL:
            self._start_burning(frames)

    def _charge_to_recording(self, call: str, cpu_seconds: float) -> None:
        """Recording slows a call, so a long one goes on without it, with all of its patience."""
        self._seconds_recorded += _charge_for_tick(cpu_seconds)
        factor = CONSTRUCTOR_PATIENCE_FACTOR if call in _CALLS_THAT_BUILD else 1
        if self._seconds_recorded >= _SECONDS_OF_RECORDING * factor:
            self._stop_tracing()

    # Exceptions.

    def _thread_raised(self, event: threading.ExceptHookArgs) -> None:
        if event.exc_value is not None and not isinstance(event.exc_value, SystemExit):
            failure = self._raised(THREAD, event.exc_value)
            if not failure.is_injected:
                self._thread_errors.append(failure)

    def _raise_for_threads(self, call: str) -> None:
        if self.waits_for_threads and threading.active_count() > 1:
            time.sleep(_SECONDS_FOR_THREADS)
        # A failure of the constructor would be taken for a mistake in the adapter.
        if self._thread_errors and call not in _CALLS_THAT_BUILD:
            first, self._thread_errors = self._thread_errors[0], []
            raise CallError(first)

    def _raised(self, call: str, error: BaseException) -> Raised:
        walked = traceback.walk_tb(error.__traceback__)
        frames = [(frame, line) for frame, line in walked if not _is_the_guards(frame)]
        modules = {frame.f_globals.get("__name__") for frame, _ in frames}
        raiser = innermost_of_target(frames)
        return Raised(
            call,
            exception=type(error).__name__,
            function=frames[-1][0].f_code.co_name if frames else None,
            detail=str(error)[:_DETAIL_CHARACTERS_MAX],
            stack=describe_stack(frames),
            is_injected=any(isinstance(each, InjectedFault) for each in (error, error.__cause__)),
            is_os_error=isinstance(error, OSError),
            raised_at=describe_frame(*raiser) if raiser else None,
            is_adapters_own=modules == {self.adapter_module},
        )


def _cut_behind(error: BaseException | None) -> _Cut | None:
    """A cut call runs its `finally` blocks with its work half done, and they may raise."""
    while error is not None and not isinstance(error, _Cut):
        error = error.__context__
    return error


def _is_busy(cpu_seconds: float) -> bool:
    return cpu_seconds > _TICK_SECONDS * BUSY_SHARE_MIN


def _charge_for_tick(cpu_seconds: float) -> float:
    """Return how much of its patience a call used in one tick.

    No clock on the wall is read, so a paused process is not taken for hung. A call that computes
    pays only for the time that it was given, so nor is one on a busy machine.
    """
    return max(cpu_seconds, _TICK_SECONDS / STRETCH_MAX) if _is_busy(cpu_seconds) else _TICK_SECONDS


def _is_the_guards(frame: FrameType) -> bool:
    return frame.f_globals is globals() or frame.f_globals is Recorder.trace.__globals__


def _target_frames(frame: FrameType | None) -> Frames:
    frames = []
    while frame is not None and frame.f_code is not Guard.call.__code__:
        if not _is_the_guards(frame):
            frames.append((frame, frame.f_lineno or 0))
        frame = frame.f_back
    return frames[::-1]


def _is_importing(frames: Frames) -> bool:
    return any(frame.f_code.co_name == "_find_and_load" for frame, _ in frames)
