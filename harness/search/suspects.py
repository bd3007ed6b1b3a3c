"""Choose the failures that deserve a triage. One bug can fail every case, and hide a rarer one."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from kvproof.harness.cases.case import Outcome
from kvproof.harness.cases.causes import clue_in
from kvproof.harness.cases.results import Known

OPS_BETWEEN_SAMPLES = 4000
"""Failures that look like a bug that was seen are still sampled, since looks can deceive."""

_FIRST_OF_EACH_LEAD = 3


class Lead(NamedTuple):
    """All that tells one failure from another before either is shrunk."""

    property: str
    signature: str
    clue: str
    likely_known: Known | None = None  # The baseline's entry that fits in all but its cause.

    @classmethod
    def of(cls, outcome: Outcome, likely_known: Known | None = None) -> "Lead":
        """Return the lead of an outcome that has a breach."""
        breach = outcome.breach
        assert breach is not None
        return cls(breach.property, breach.signature, clue_in(breach.cause), likely_known)


@dataclass(frozen=True)
class Suspect:
    """A failure that has yet to be confirmed and shrunk, and how far the search had come."""

    outcome: Outcome
    lead: Lead
    ops: int
    seconds: float
    may_be_ours: bool = False  # Probes, or a call that was cut short, may have damaged the process.


class Sieve:
    """Lets through the first few of each lead, any that is unlike those before, and samples."""

    def __init__(self) -> None:
        self._counts: Counter[Lead] = Counter()
        self._common: dict[Lead, frozenset[str]] = {}  # The circumstances that all have had.
        self._ops_at_last: dict[Lead, int] = {}

    def lets_through(self, lead: Lead, outcome: Outcome, ops: int) -> bool:
        """Say whether a failure, met after this many ops, is worth the parent's attention."""
        self._counts[lead] += 1
        circumstances = outcome.case.circumstances()
        common = self._common.get(lead, circumstances)
        self._common[lead] = common & circumstances
        is_early = self._counts[lead] <= _FIRST_OF_EACH_LEAD
        is_sample = ops - self._ops_at_last.get(lead, 0) >= OPS_BETWEEN_SAMPLES
        if is_early or is_sample or not common <= circumstances:
            self._ops_at_last[lead] = ops
            return True
        return False
