"""An asyncio event loop that runs only when it is told to, on a clock of its own."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any, TypeVar

T = TypeVar("T")


class SteppedLoop:
    """It runs tasks, futures, queues and timers. It has no sockets and no threads."""

    def __init__(self) -> None:
        self._loop = _Loop()  # type: ignore[abstract]

    def create_task(self, coroutine: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """Start a coroutine, which first runs when the loop next does."""
        task = self._loop.create_task(coroutine)
        task.add_done_callback(self._keep_error)
        return task

    def run_until_blocked(self) -> None:
        """Run until every task waits for something. Raise any error that no task has handled."""
        loop, outer = self._loop, asyncio._get_running_loop()
        asyncio._set_running_loop(loop)
        try:
            while loop.ready and not loop.errors:  # A task that spins is the guard's to end.
                handle = loop.ready.popleft()
                if not handle.cancelled():
                    handle._run()
        finally:
            asyncio._set_running_loop(outer)
        if loop.errors:
            raise loop.errors.pop(0)

    def skip_to_next_timer(self) -> bool:
        """Let the earliest sleep or timeout end when the loop next runs. False if there is none."""
        loop = self._loop
        if not loop.timers:
            return False
        loop.now = max(loop.now, min(timer.when() for timer in loop.timers))
        loop.ready += [timer for timer in loop.timers if timer.when() <= loop.now]
        loop.timers = [timer for timer in loop.timers if timer.when() > loop.now]
        return True

    def _keep_error(self, task: "asyncio.Task[Any]") -> None:
        if not task.cancelled() and (error := task.exception()):
            self._loop.errors.append(error)


class _Loop(asyncio.AbstractEventLoop):
    """What asyncio's tasks, futures and sleeps ask of the loop that they run on."""

    def __init__(self) -> None:
        self.now = 0.0
        self.ready: deque[asyncio.Handle] = deque()
        self.timers: list[asyncio.TimerHandle] = []
        self.errors: list[BaseException] = []
        self._tasks: set[asyncio.Task[Any]] = set()  # asyncio itself keeps no task alive.

    def create_task(  # type: ignore[override]
        self, coro: Coroutine[Any, Any, T], **options: Any
    ) -> "asyncio.Task[T]":
        task = asyncio.Task(coro, loop=self, **options)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def create_future(self) -> "asyncio.Future[Any]":
        return asyncio.Future(loop=self)

    def call_soon(  # type: ignore[override]
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        self.ready.append(asyncio.Handle(callback, args, self, context))
        return self.ready[-1]

    def call_later(  # type: ignore[override]
        self, delay: float, callback: Callable[..., object], *args: Any, context: Any = None
    ) -> asyncio.TimerHandle:
        return self.call_at(self.now + delay, callback, *args, context=context)

    def call_at(  # type: ignore[override]
        self, when: float, callback: Callable[..., object], *args: Any, context: Any = None
    ) -> asyncio.TimerHandle:
        self.timers.append(asyncio.TimerHandle(when, callback, args, self, context))
        return self.timers[-1]

    def time(self) -> float:
        return self.now

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return asyncio._get_running_loop() is self

    def is_closed(self) -> bool:
        return False

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        # This includes the error of a task that nobody awaited, once that task is dropped.
        if "exception" in context:
            self.errors.append(context["exception"])

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        self.timers = [timer for timer in self.timers if timer is not handle]
