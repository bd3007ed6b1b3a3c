"""Time several sides in turn, and print medians, spread and ratios."""

import gc
import os
import platform
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
Trial = Callable[[], Callable[[], T]]
"""Sets up, untimed, and returns what to time."""


def hardware() -> str:
    info = Path("/proc/cpuinfo").read_text().splitlines() if Path("/proc/cpuinfo").exists() else []
    model = next(
        (line.partition(": ")[2] for line in info if line.startswith("model name")),
        platform.machine(),
    )
    return f"{model}, {os.cpu_count()} cores, Python {platform.python_version()}"


def interleaved(
    trials: Mapping[str, Trial[T]], repeats: int, clock: Callable[[], float] = time.process_time
) -> tuple[dict[str, list[float]], dict[str, T]]:
    """Return each side's seconds in each round, and its last result."""
    seconds: dict[str, list[float]] = {name: [] for name in trials}
    results = {}
    for _ in range(repeats):
        for name, trial in trials.items():
            timed = trial()
            gc.collect()
            gc.freeze()  # No side pays to scan the others' modules or the workload, as in a server.
            started = clock()
            results[name] = timed()
            seconds[name].append(clock() - started)
            del timed
            gc.unfreeze()
    return seconds, results


def show_rates(seconds: Mapping[str, list[float]], work: float, unit: str) -> dict[str, float]:
    rates = {}
    for name, times in seconds.items():
        rates[name] = work / statistics.median(times)
        print(
            f"  {name:16} {rates[name]:12,.1f} {unit}   ({work / max(times):,.1f} to"
            f" {work / min(times):,.1f})"
        )
    return rates


def show_ratio(
    what: str, ratio: float, least: float | None = None, most: float | None = None
) -> None:
    is_met = ratio >= (least or 0) and ratio <= (most or float("inf"))
    target = f"at least {least:g}" if least else f"at most {most:g}"
    print(
        f"  => {what}: {ratio:.2f} (target: {target}; {'met' if is_met else 'MISSED'})", flush=True
    )
