"""Undo real fixes one at a time, and measure how soon the search finds each bug."""

import argparse
import statistics
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchmarks.recall.attempts import Attempt, Control, attempts
from benchmarks.recall.entries import Entry, all_entries, read_entry
from benchmarks.recall.undo import Reach
from benchmarks.timing import hardware, show_ratio
from kvproof.harness.search.searcher import Search

DRIVERS = ("swarm", "guided")
_WHY_MISSED = {
    Reach.NEVER_REACHED: "never reached",
    Reach.NEVER_TRIGGERED: "never triggered",
    Reach.TRIGGERED: "triggered, not detected",
}


@dataclass(frozen=True)
class Score:
    """One driver's attempts on one entry. A miss counts as the whole budget."""

    entry: Entry
    attempts: Sequence[Attempt]
    budget: float

    @property
    def finds(self) -> int:
        return sum(each.seconds is not None for each in self.attempts)

    @property
    def is_found(self) -> bool:
        """Whether most seeds found it."""
        return 2 * self.finds > len(self.attempts)

    @property
    def seconds(self) -> list[float]:
        return [self.budget if each.seconds is None else each.seconds for each in self.attempts]

    def cell(self) -> str:
        times = ", ".join(
            "-" if each.seconds is None else f"{each.seconds:.1f}" for each in self.attempts
        )
        if self.is_found:
            return times
        furthest = max(each.reach for each in self.attempts if each.seconds is None)
        return f"{times}: {_WHY_MISSED[furthest]}"


Row = Mapping[str, Score]  # By driver.


def show_totals(driver: str, scores: Sequence[Score]) -> None:
    print(f"\n{driver}")
    for chosen in sorted({score.entry.chosen for score in scores}):
        found = [score.is_found for score in scores if score.entry.chosen == chosen]
        print(f"  {chosen} entries: {sum(found)} of {len(found)} found")
    show_ratio("share found", statistics.mean(score.is_found for score in scores), least=0.85)
    medians = [statistics.median(score.seconds) for score in scores]
    show_ratio("median seconds", statistics.median(medians), most=10)


def show_gain(rows: Sequence[Row]) -> None:
    """An entry that neither driver ever finds says nothing of which is sooner."""
    mean = statistics.geometric_mean
    compared = [row for row in rows if row["swarm"].finds or row["guided"].finds]
    ratios = [mean(row["swarm"].seconds) / mean(row["guided"].seconds) for row in compared]
    if ratios:
        print(f"\nOver the {len(ratios)} entries that either finds")
        show_ratio("swarm's seconds / guided's, geometric mean", mean(ratios), least=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="ENGINE/NUMBER", help="default: all")
    parser.add_argument("--driver", choices=DRIVERS, action="append", help="default: both")
    parser.add_argument("--seed", type=int, action="append", help="default: 1, 2 and 3")
    parser.add_argument("--seconds", type=float, default=60, help="of each search (default 60)")
    parser.add_argument("--jobs", type=int, default=2, help="entries at once (default 2)")
    parser.add_argument("--out", type=Path, default=Path("kvproof-cases/recall"))
    arguments = parser.parse_args()
    entries = list(map(read_entry, arguments.names)) or all_entries()
    drivers = arguments.driver or DRIVERS
    searches = [
        Search(seed, driver, arguments.seconds, shrinks=False)
        for seed in arguments.seed or (1, 2, 3)
        for driver in drivers
    ]
    controls = {target: Control(target) for target in {entry.target for entry in entries}}

    def measured(entry: Entry) -> Row:
        made = list(attempts(entry, searches, controls[entry.target], arguments.out / entry.name))
        row = {
            driver: Score(
                entry, [each for each in made if each.driver == driver], arguments.seconds
            )
            for driver in drivers
        }
        cells = " | ".join(score.cell() for score in row.values())
        print(f"| {entry.name} | {entry.chosen} | {cells} |", flush=True)
        return row

    print(hardware())
    print(f"\n| Entry | Chosen | {' | '.join(f'Seconds, {driver}' for driver in drivers)} |")
    print("|---|---|" + "---|" * len(drivers), flush=True)
    with ThreadPoolExecutor(arguments.jobs) as threads:
        rows = list(threads.map(measured, entries))
    for control in controls.values():
        control.close()
    for driver in drivers:
        show_totals(driver, [row[driver] for row in rows])
    if set(drivers) == set(DRIVERS):
        show_gain(rows)


if __name__ == "__main__":
    main()
