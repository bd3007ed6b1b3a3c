"""HiCache's storage threads, whose real bodies run one job at a time, when the search says."""

from collections import deque
from collections.abc import Callable
from queue import Empty, Queue
from typing import Any

from sglang.srt.managers.cache_controller import HiCacheController

from kvproof.kit import Streams, Swap, Ticket

# Each thread's queue, and what one of its jobs is.
_JOBS = {
    "hicache-prefetch": ("prefetch_queue", "the storage is searched"),
    "hicache-prefetch-io": ("prefetch_buffer", "the storage is read"),
    "hicache-prefetch-sync": ("prefetch_sync_queue", "a read is reported"),
    "hicache-backup": ("backup_queue", "the storage is written"),
}


class _Blocked(BaseException):
    """Leaves a thread's body where it would wait for its next job."""


class _Thread:
    """As `threading.Thread`. A body keeps nothing between jobs, so each run starts it anew."""

    ident = 0

    def __init__(
        self, name: str, body: Callable[[], None], jobs: "Queue[Any]", streams: Streams
    ) -> None:
        self.name = name
        self._body = body
        self._jobs = jobs
        self._streams = streams
        self._tickets: deque[Ticket] = deque()  # One for each job in the queue.
        self._is_alive = True
        self._is_joined = False
        vars(jobs).update(put=self._put, get=self._get)

    def run_due_jobs(self) -> None:
        """Do the jobs whose time has come."""
        if self._is_alive and self._has_a_due_job():
            try:
                self._body()
            except _Blocked:
                return
            self._is_alive = False

    def is_alive(self) -> bool:
        return self._is_alive

    def join(self, timeout: float | None = None) -> None:
        if self._is_alive:
            self._is_joined = True
            self._body()
            self._is_alive = False

    def _has_a_due_job(self) -> bool:
        return bool(self._tickets) and self._tickets[0].is_done()

    def _put(self, job: object, *_: object, **__: object) -> None:
        Queue.put(self._jobs, job)
        self._tickets.append(self._streams.device.chore(_JOBS[self.name][1]))

    def _get(self, *_: object, **__: object) -> Any:
        if not self._is_joined and not self._has_a_due_job():
            raise _Blocked
        if not self._tickets:
            raise Empty
        self._tickets.popleft().wait()
        return Queue.get(self._jobs, block=False)


class Threads:
    """They run only between the scheduler's turns, or when it joins them."""

    def __init__(self, streams: Streams) -> None:
        self._streams = streams
        self._threads: dict[str, _Thread] = {}

    def swaps(self) -> list[Swap]:
        """Return what keeps SGLang from starting threads."""

        def start(controller: Any, name: str, body: Callable[[], None]) -> _Thread:
            jobs = getattr(controller, _JOBS[name][0])
            self._threads[name] = _Thread(name, body, jobs, self._streams)
            return self._threads[name]

        return [(HiCacheController, "_start_storage_worker", start)]

    def run_due_jobs(self) -> None:
        """An exception that leaves a body would end the scheduler too, so it is let through."""
        for thread in self._threads.values():
            thread.run_due_jobs()
