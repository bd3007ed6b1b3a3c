"""What a check or a replay gives back, for every output format to render."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from kvproof.harness.cases.case import Breach, Case, Contract, Verdict


@dataclass(frozen=True)
class Subject:
    """A target as the user named it, with the flags that loaded it."""

    name: str
    flags: tuple[str, ...] = ()


@dataclass
class Finding:
    """A confirmed breach, with the shortest case found for it."""

    subject: Subject
    case: Case
    breach: Breach
    notes: list[str]
    found_after_seconds: float = 0.0
    path: Path | None = None
    unsaved: str = ""  # Why there is no path.


@dataclass(frozen=True)
class Known:
    """A breach that the baseline lists."""

    property: str
    signature: str
    reason: str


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
    reached: Counter[str] = field(default_factory=Counter)
    skipped: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    known: Counter[Known] = field(default_factory=Counter)  # With the number of cases.
    bounds: list[Bounds] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # Why the absence of findings is no pass.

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
