"""Measure the search: time to find each planted bug, and checked ops a second."""

import argparse
import copy
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.timing import hardware, interleaved, show_rates, show_ratio
from kvproof.harness.cases.case import Case, Driver, Outcome
from kvproof.harness.cases.results import Observer, Result
from kvproof.harness.execution.adapter_check import self_check
from kvproof.harness.execution.executor import Executor
from kvproof.harness.execution.registry import load_target
from kvproof.harness.files.baseline import Baseline
from kvproof.harness.isolation.guard import CONSTRUCTOR, PATIENCE_SECONDS, Guard
from kvproof.harness.isolation.journal import Journal
from kvproof.harness.isolation.watchdog import Send, Work, messages_from
from kvproof.harness.search.guided import GuidedSearch
from kvproof.harness.search.searcher import Search
from kvproof.harness.search.swarm import swarm
from kvproof.harness.workflows.check import SECONDS_DEFAULT, CheckJob
from kvproof.harness.workflows.guidance import Guidance
from kvproof.targets.planted import BUGS

T = TypeVar("T")
DRIVERS: tuple[Driver, ...] = ("swarm", "hypothesis")
REPEATS = 3
_ONLY_FOR_CHECKS = {"audit", "counters", "entries", "links", "snapshot"}


def check(target: str, search: Search) -> Result:
    with tempfile.TemporaryDirectory() as out:
        return CheckJob(*load_target(target), search, Path(out), Baseline(), Observer()).run()


def time_to_find(driver: Driver, seeds: int) -> dict[str, float]:
    """Return each bug's median seconds. A miss counts as the whole budget, which flatters."""
    print(f"\n| Planted bug | Found by {driver} | Median ms | Median ops when shrunk |")
    print("|---|---|---|---|")
    medians, lengths = {}, []
    for bug in BUGS:
        searches = [Search(1 + n, driver, SECONDS_DEFAULT, fail_fast=True) for n in range(seeds)]
        found = [each for s in searches for each in check(f"planted:{bug}", s).findings[:1]]
        seconds = [finding.found_after_seconds for finding in found]
        medians[bug] = statistics.median(seconds + [SECONDS_DEFAULT] * (seeds - len(found)))
        shrunk = [len(finding.case.ops) for finding in found]
        lengths += shrunk
        cells = f"{len(found)}/{seeds} | {medians[bug] * 1000:,.0f}"
        print(f"| `{bug}` | {cells} | {statistics.median(shrunk or [0]):g} |", flush=True)
    print(f"\n  found in {len(lengths)} of {seeds * len(BUGS)} searches")
    show_ratio("median seconds", statistics.median(medians.values()), most=0.3)
    show_ratio("median ops in shrunk cases", statistics.median(lengths), most=6)
    return medians


def compare_drivers(drivers: Sequence[Driver], seeds: int) -> None:
    seconds = {driver: time_to_find(driver, seeds) for driver in drivers}
    if set(drivers) == set(DRIVERS):
        ratios = [seconds["hypothesis"][bug] / seconds["swarm"][bug] for bug in BUGS]
        show_ratio("hypothesis / swarm, geometric mean", statistics.geometric_mean(ratios), least=5)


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


def cost_of_probes(target_name: str, seconds: float) -> None:
    """The plain side only replays the cases, so their drawing counts against the probes too."""
    print(f"\n{seconds:g} s of a guided search of {target_name}, and its cases with no probes")
    target, subject = load_target(target_name)
    profile = self_check(Executor(target))

    def probed(seed: int, journal: Journal, send: Send) -> None:
        guide = Guidance(target, subject, Search(seed, "guided"))
        with Guard(pulse=journal.pulse) as guard:
            born, executor = time.process_time(), Executor(target, guard)
            outcomes = GuidedSearch(executor, profile, str(seed), guide).outcomes()
            started, cases = time.process_time(), []
            while time.process_time() < started + seconds:
                cases.append(next(outcomes).case)
            send((cases, started - born, time.process_time() - started))

    def plain(cases: list[Case], journal: Journal, send: Send) -> None:
        with Guard(pulse=journal.pulse) as guard:
            started, executor = time.process_time(), Executor(target, guard)
            for case in cases:
                executor.run(case)
            send(time.process_time() - started)

    costs, set_ups = [], []
    for seed in range(REPEATS):
        cases, set_up, with_probes = _in_a_child(partial(probed, seed))
        costs.append(1 - _in_a_child(partial(plain, cases)) / with_probes)
        set_ups.append(set_up)
    print(f"  the probes take {statistics.median(set_ups):.1f} s to put in, before the search")
    show_ratio("share of the ops a second that is lost", statistics.median(costs), most=0.3)


def _in_a_child(work: Work) -> Any:
    (answer,) = messages_from(work, PATIENCE_SECONDS)
    return answer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["find", "rates", "probes"])
    parser.add_argument("--target", action="append", help="for probes (default: builtin)")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--driver", choices=DRIVERS, action="append")
    arguments = parser.parse_args()
    print(hardware())
    if arguments.only in (None, "find"):
        compare_drivers(arguments.driver or DRIVERS, arguments.seeds)
    if arguments.only in (None, "probes"):
        for target in arguments.target or ["builtin"]:
            cost_of_probes(target, SECONDS_DEFAULT)
    if arguments.only in (None, "rates"):
        default = Search(0, seconds=SECONDS_DEFAULT)
        drivers = {driver: replace(default, driver=driver) for driver in DRIVERS}
        rate_ratio("The drivers on builtin", dict(drivers.items()), least=3)
        jobs = {"two jobs": replace(default, jobs=2), "one job": default}
        rate_ratio("Jobs on builtin", jobs, least=1.7)
        jobs = {name: replace(search, driver="guided") for name, search in jobs.items()}
        rate_ratio("Guided jobs on builtin", jobs, least=1.7)
        cost_of_checking("vllm", 30_000)


if __name__ == "__main__":
    main()
