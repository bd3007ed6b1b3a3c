"""Measure the search: time to find each planted bug, and checked ops a second."""

import argparse
import copy
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.timing import hardware, interleaved, show_rates, show_ratio
from kvproof.harness.cases.case import Driver, Outcome
from kvproof.harness.cases.results import Observer, Result
from kvproof.harness.execution.adapter_check import self_check
from kvproof.harness.execution.executor import Executor
from kvproof.harness.execution.registry import load_target
from kvproof.harness.files.baseline import Baseline
from kvproof.harness.isolation.guard import CONSTRUCTOR, Guard
from kvproof.harness.search.searcher import Search
from kvproof.harness.search.swarm import swarm
from kvproof.harness.workflows.check import SECONDS_DEFAULT, CheckJob
from kvproof.targets.planted import BUGS

T = TypeVar("T")
DRIVERS: tuple[Driver, ...] = ("swarm", "hypothesis")
REPEATS = 3
_ONLY_FOR_CHECKS = {"audit", "counters", "entries", "links", "snapshot"}


def check(target: str, search: Search) -> Result:
    with tempfile.TemporaryDirectory() as out:
        return CheckJob(*load_target(target), search, Path(out), Baseline(), Observer()).run()


def time_to_find(seeds: int) -> None:
    """A miss counts as the whole budget, which flatters the driver that missed."""
    print("\n| Planted bug | swarm: found, median ms, ops | hypothesis: found, median ms, ops |")
    print("|---|---|---|")
    ratios, lengths, misses = [], [], dict.fromkeys(DRIVERS, 0)
    for bug in BUGS:
        seconds: dict[Driver, list[float]] = {driver: [] for driver in DRIVERS}
        shrunk: dict[Driver, list[int]] = {driver: [] for driver in DRIVERS}
        for seed in range(1, seeds + 1):
            for driver in DRIVERS:
                search = Search(seed, driver, SECONDS_DEFAULT, fail_fast=True)
                found = check(f"planted:{bug}", search).findings[:1]
                seconds[driver].append(found[0].found_after_seconds if found else SECONDS_DEFAULT)
                shrunk[driver] += [len(finding.case.ops) for finding in found]
                misses[driver] += not found
        medians = {driver: statistics.median(seconds[driver]) for driver in DRIVERS}
        cells = (
            f"{len(shrunk[driver])}/{seeds}, {medians[driver] * 1000:,.0f},"
            f" {statistics.median(shrunk[driver] or [0]):g}"
            for driver in DRIVERS
        )
        print(f"| `{bug}` | {' | '.join(cells)} |", flush=True)
        ratios.append(medians["hypothesis"] / medians["swarm"])
        lengths += shrunk["swarm"]
    print(f"\n  misses in {seeds * len(BUGS)} searches: {misses}")
    show_ratio("hypothesis / swarm, geometric mean", statistics.geometric_mean(ratios), least=5)
    show_ratio("median ops in swarm's shrunk cases", statistics.median(lengths), most=6)


def rate_ratio(title: str, searches: dict[str, Search], least: float) -> None:
    """Compare the first search's checked ops a second with the second's."""
    print(f"\n{title}")
    seconds_per_op: dict[str, list[float]] = {name: [] for name in searches}
    for seed in range(REPEATS):
        for name, search in searches.items():
            result = check("builtin", replace(search, seed=seed))
            assert not result.findings
            seconds_per_op[name].append(result.search_seconds / result.ops)
    first, second = show_rates(seconds_per_op, 1, "ops/s").values()
    show_ratio(" / ".join(searches), first / second, least=least)


class Recorder(Guard):
    """Keeps the calls that serve requests, without those that only inspect the cache."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[str, tuple[object, ...]]] = []

    def call(self, name: str, function: Callable[..., T], *args: object) -> T:
        is_served = getattr(function, "__name__", "") == name and name not in _ONLY_FOR_CHECKS
        if is_served or name == CONSTRUCTOR:
            self.calls.append((name, copy.deepcopy(args)))
        return super().call(name, function, *args)


def cost_of_checking(target_name: str, ops: int) -> None:
    print(f"\n{ops:,} ops on {target_name}: a checked run, and the same calls made bare")
    target, _ = load_target(target_name)
    profile = self_check(Executor(target))

    def spend(outcomes: Iterator[Outcome]) -> None:
        left = ops
        while left > 0:
            left -= next(outcomes).executed

    recorder = Recorder()
    spend(swarm(Executor(target, recorder), profile, "cost"))

    def bare() -> None:
        assert target.cache
        cache: Any = None
        for name, args in recorder.calls:
            if name == CONSTRUCTOR:
                cache = target.cache(*args)  # type: ignore[arg-type]
            else:
                getattr(cache, name)(*args)

    trials = {
        "checked": lambda: partial(spend, swarm(Executor(target), profile, "cost")),
        "bare": lambda: bare,
    }
    seconds, _ = interleaved(trials, REPEATS, time.perf_counter)
    rates = show_rates(seconds, ops, "ops/s")
    show_ratio("cost of checked / bare", rates["bare"] / rates["checked"], most=3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["find", "rates"])
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    print(hardware())
    if arguments.only != "rates":
        time_to_find(arguments.seeds)
    if arguments.only != "find":
        default = Search(0, seconds=SECONDS_DEFAULT)
        drivers = {driver: replace(default, driver=driver) for driver in DRIVERS}
        rate_ratio("The drivers on builtin", dict(drivers.items()), least=3)
        jobs = {"two jobs": replace(default, jobs=2), "one job": default}
        rate_ratio("Jobs on builtin", jobs, least=1.7)
        cost_of_checking("vllm", 30_000)


if __name__ == "__main__":
    main()
