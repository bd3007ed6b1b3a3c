"""Replay a trace on one target at one capacity, in a watched process."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from kvproof.harness.cases.case import Breach, Verdict
from kvproof.harness.cases.violation import Violation
from kvproof.harness.execution.adapter_check import watched_self_check
from kvproof.harness.execution.single_case import breach_of
from kvproof.harness.files.trace_file import TraceReader
from kvproof.harness.isolation.guard import Guard
from kvproof.harness.isolation.journal import Journal
from kvproof.harness.isolation.watchdog import Death, Send, messages_from
from kvproof.harness.workflows.trace_server import Server, Totals, Workload
from kvproof.reference.target import Target, UsageError
from kvproof.reference.vocabulary import Config

_PATIENCE_SECONDS = 120.0  # Real pools take a while to build, and a pipe may be slow.
_PROGRESS_SECONDS = 0.1


@dataclass(frozen=True)
class Trace:
    """An open trace, and how to read it."""

    descriptor: int
    name: str  # For messages.
    hash_tokens: int | None = None
    limit: int | None = None


class Progress(NamedTuple):
    """The totals so far, and the part of the trace that they cover, if that can be known."""

    totals: Totals
    fraction: float


@dataclass
class TraceResult:
    """What one pass over a trace gave. A breach ends the pass."""

    totals: Totals
    breach: Breach | None = None
    is_interrupted: bool = False

    @property
    def verdict(self) -> Verdict:
        """It is inconclusive if it was interrupted, or every request was too long."""
        if self.breach:
            return "fail"
        return "pass" if self.totals.requests and not self.is_interrupted else "inconclusive"


def replay_trace(
    trace: Trace,
    target: Target,
    config: Config,
    workload: Workload,
    show: Callable[[Progress], None],
) -> TraceResult:
    """Serve the whole trace, and call `show` now and then. Ctrl-C keeps the totals."""

    def work(journal: Journal, send: Send) -> None:
        watched_self_check(target, journal, _PATIENCE_SECONDS)
        journal.begin("cache", config)
        journal.finishing()  # A trace records no op, and is not to pass for one long constructor.
        with Guard(_PATIENCE_SECONDS, pulse=journal.pulse) as guard:
            _serve(trace, target, config, workload, guard, send)

    result = TraceResult(Totals())
    try:
        for message in messages_from(work, _PATIENCE_SECONDS):
            match message:
                case Progress():
                    result.totals = message.totals
                    show(message)
                case Breach():
                    result.breach = message
                case Death():
                    result.breach = breach_of(message)
    except KeyboardInterrupt:
        result.is_interrupted = True
        return result
    if not result.breach and result.totals.requests == result.totals.too_long == 0:
        raise UsageError(f"{trace.name}: the trace holds no requests")
    return result


def _serve(
    trace: Trace, target: Target, config: Config, workload: Workload, guard: Guard, send: Send
) -> None:
    size = os.fstat(trace.descriptor).st_size  # A pipe's is 0.
    totals = Totals()
    sent_at = 0.0

    def send_progress() -> None:
        nonlocal sent_at
        if time.monotonic() - sent_at > _PROGRESS_SECONDS:
            sent_at = time.monotonic()
            of_file = file.tell() / size if size else 0
            of_limit = totals.requests / trace.limit if trace.limit else 0
            send(Progress(totals, max(of_file, of_limit)))

    with open(trace.descriptor, "rb", closefd=False) as file:
        if size:
            file.seek(0)
        requests = islice(TraceReader(file, trace.name, trace.hash_tokens), trace.limit)
        try:
            Server(target, config, workload, guard, totals).serve(requests, send_progress)
        except Violation as violation:
            send(Breach.of(violation, None))
    send(Progress(totals, 1.0))
