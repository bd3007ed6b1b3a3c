"""What a check or a replay gives back, for every output format to render."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from kvproof.harness.cases.case import Breach, Case, Contract, Verdict
from kvproof.harness.cases.code_coverage import FileCoverage

Reached = defaultdict[Contract, Counter[str]]
"""How often each behaviour was met. One contract's counts never stand in for another's."""


def no_counts() -> Reached:
    """Return the counts of a run that has reached nothing yet."""
    return defaultdict(Counter)


@dataclass(frozen=True)
class Subject:
    """A target as the user named it, with the flags that loaded it."""

    name: str
    flags: tuple[str, ...] = ()


@dataclass
class Finding:
    """A breach, with the shortest case found for it."""

    subject: Subject
    case: Case
    breach: Breach
    notes: list[str]
    found_after_seconds: float = 0.0
    path: Path | None = None
    unsaved: str = ""  # Why there is no path.
    is_confirmed: bool = True  # If not, it happened once, and may have been the machine's doing.
    details: list[list[str]] = field(default_factory=list)  # What happened inside each step.


@dataclass(frozen=True)
class Known:
    """A breach that the baseline lists."""

    property: str
    signature: str
    reason: str
    cause: str = ""  # If the entry names one.

    def title(self) -> str:
        """Name it in one line."""
        cause = f" ({self.cause})" if self.cause else ""
        return f"{self.property}, {self.signature}{cause}"


@dataclass
class Bounds:
    """What the exhaustive driver set out to cover under one contract, and how far it got."""

    contract: Contract
    description: str
    depth: int
    states: int = 1
    complete: bool = False


@dataclass
class Result:
    """The totals and the findings of one run on one target."""

    target: str
    seed: int | None
    ops: int = 0
    cases: int = 0
    search_seconds: float = 0.0
    reached_by_contract: Reached = field(default_factory=no_counts)
    skipped: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    known: Counter[Known] = field(default_factory=Counter)  # With the number of cases.
    bounds: list[Bounds] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # Why the absence of findings is no pass.
    unconfirmed: list[Finding] = field(default_factory=list)  # Each is one of the doubts too.
    notices: list[str] = field(default_factory=list)  # They do not bear on the verdict.
    coverage: list[FileCoverage] | None = None  # None if it was not measured.
    changed: list[FileCoverage] | None = None  # With `--changed`: those statements alone.
    is_interrupted: bool = False
    is_given_up: bool = False  # A worker died too often to spend its budget.

    @property
    def reached(self) -> Counter[str]:
        """The counts of all contracts, added up."""
        return sum(self.reached_by_contract.values(), Counter())

    def add_reached(self, more: Reached) -> None:
        """Add the counts of another part of the run."""
        for contract, counts in more.items():
            self.reached_by_contract[contract].update(counts)

    @property
    def verdict(self) -> Verdict:
        """A finding outweighs any doubt."""
        if self.findings:
            return "fail"
        return "inconclusive" if self.doubts else "pass"


class Observer:
    """Hears of a check's progress. The search itself never prints."""

    def progress(self, ops: int, fraction: float | None) -> None:
        """Hear how much of the budget is spent. The fraction is None if there is no budget."""

    def shrinking(self, breach: Breach) -> None:
        """Hear that a failure is about to be confirmed and shrunk."""

    def found(self, finding: Finding) -> None:
        """Hear of a new finding, once it has been saved."""
