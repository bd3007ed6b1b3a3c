"""An asyncio event loop that runs only when it is told to, on a clock of its own."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any


class SteppedLoop(asyncio.AbstractEventLoop):
    """It runs tasks, futures, queues and timers. It has no sockets and no threads."""

    def __init__(self) -> None:
        self._now = 0.0
        self._ready: deque[asyncio.Handle] = deque()
        self._timers: list[asyncio.TimerHandle] = []
        self._tasks: set[asyncio.Task[Any]] = set()  # asyncio itself keeps no task alive.
        self._errors: list[BaseException] = []

    def run_until_blocked(self) -> None:
        """Run until every task waits for something.

        Raise the error of a callback, or of a task that was started from outside the loop.
        """
        outer = asyncio._get_running_loop()
        asyncio._set_running_loop(self)
        try:
            while self._ready and not self._errors:  # A task that spins is the guard's to end.
                handle = self._ready.popleft()
                if not handle.cancelled():
                    handle._run()
        finally:
            asyncio._set_running_loop(outer)
        if self._errors:
            raise self._errors.pop(0)

    def skip_to_next_timer(self) -> bool:
        """Let the earliest sleep or timeout end when the loop next runs. False if there is none."""
        self._timers = [timer for timer in self._timers if not timer.cancelled()]
        if not self._timers:
            return False
        self._now = max(self._now, min(timer.when() for timer in self._timers))
        self._ready += [timer for timer in self._timers if timer.when() <= self._now]
        self._timers = [timer for timer in self._timers if timer.when() > self._now]
        return True

    # What asyncio asks of any loop.

    def create_task(  # type: ignore[override]
        self, coro: Coroutine[Any, Any, Any], **options: Any
    ) -> "asyncio.Task[Any]":
        task = asyncio.Task(coro, loop=self, **options)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        if not self.is_running():  # The error of a task that another has started is that one's.
            task.add_done_callback(self._keep_error)
        return task

    def create_future(self) -> "asyncio.Future[Any]":
        return asyncio.Future(loop=self)

    def call_soon(  # type: ignore[override]
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        self._ready.append(asyncio.Handle(callback, args, self, context))
        return self._ready[-1]

    def call_later(  # type: ignore[override]
        self, delay: float, callback: Callable[..., object], *args: Any, context: Any = None
    ) -> asyncio.TimerHandle:
        return self.call_at(self._now + delay, callback, *args, context=context)

    def call_at(  # type: ignore[override]
        self, when: float, callback: Callable[..., object], *args: Any, context: Any = None
    ) -> asyncio.TimerHandle:
        self._timers.append(asyncio.TimerHandle(when, callback, args, self, context))
        return self._timers[-1]

    def time(self) -> float:
        return self._now

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return asyncio._get_running_loop() is self

    def is_closed(self) -> bool:
        return False

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        # This includes the error of a task that nobody awaited, once that task is dropped.
        if "exception" in context:
            self._errors.append(context["exception"])

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        self._timers = [timer for timer in self._timers if timer is not handle]

    def _keep_error(self, task: "asyncio.Task[Any]") -> None:
        if not task.cancelled() and (error := task.exception()):
            self._errors.append(error)
