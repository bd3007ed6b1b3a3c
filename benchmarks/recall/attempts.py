"""Search an engine whose fix is undone, and ask the engine as it is about each finding."""

import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from multiprocessing import get_context
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks.recall.entries import Entry
from benchmarks.recall.undo import Reach, take_reach, undo
from kvproof.harness.cases.results import Finding, Observer
from kvproof.harness.execution.registry import load_target
from kvproof.harness.execution.single_case import run_isolated
from kvproof.harness.files.baseline import Baseline
from kvproof.harness.files.case_file import read_case
from kvproof.harness.isolation.guard import PATIENCE_SECONDS
from kvproof.harness.search.searcher import Search
from kvproof.harness.workflows.check import CheckJob

_SPAWN = get_context("spawn")
_load_once = cache(load_target)


@dataclass(frozen=True)
class Attempt:
    """One search for one entry's bug."""

    driver: str
    seed: int
    seconds: float | None  # None if it was missed.
    reach: Reach


class Control:
    """A process that has a target with no edit."""

    def __init__(self, target: str) -> None:
        self._target = target
        self._process = ProcessPoolExecutor(1, _SPAWN, initializer=_keep_off_the_table)

    def passes(self, case: Path) -> bool:
        return self._process.submit(_passes, self._target, case).result()

    def close(self) -> None:
        self._process.shutdown()


def _passes(target_name: str, case: Path) -> bool:
    target, _ = _load_once(target_name)
    return run_isolated(target, read_case(case).case(), PATIENCE_SECONDS).breach is None


def attempts(
    entry: Entry, searches: Sequence[Search], control: Control, out: Path
) -> Iterator[Attempt]:
    """Run the searches one after the other, in a new process that has the entry's edits."""
    ours, theirs = _SPAWN.Pipe()
    process = _SPAWN.Process(target=_search_undone, args=(entry, searches, out, theirs))
    process.start()
    theirs.close()
    for _ in searches:
        while isinstance(message := ours.recv(), Path):
            ours.send(control.passes(message))
        yield message
    process.join()


class _Found(Exception):
    """Ends a search. Its argument is the seconds that it took."""


class _Referee(Observer):
    def __init__(self, parent: Connection) -> None:
        self._parent = parent

    def found(self, finding: Finding) -> None:
        if finding.is_confirmed and finding.path:
            self._parent.send(finding.path)
            if self._parent.recv():
                raise _Found(finding.found_after_seconds)


def _search_undone(entry: Entry, searches: Sequence[Search], out: Path, parent: Connection) -> None:
    _keep_off_the_table()
    undo(entry.edits)
    target, subject = load_target(entry.target)
    baseline = Baseline().with_known_bugs()
    for search in searches:
        take_reach()  # Loading the target has run some cases too.
        seconds = None
        try:
            result = CheckJob(target, subject, search, out, baseline, _Referee(parent)).run()
            if result.is_interrupted:
                raise KeyboardInterrupt
        except _Found as found:
            (seconds,) = found.args
        parent.send(Attempt(search.driver, search.seed, seconds, take_reach()))


def _keep_off_the_table() -> None:
    """Engines log to standard output."""
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
