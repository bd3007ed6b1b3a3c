"""Ask a baseline about a breach that was found with options pinned."""

from kvproof.harness.cases.case import Outcome
from kvproof.harness.cases.pins import Pins
from kvproof.harness.cases.results import Known
from kvproof.harness.files.baseline import Baseline


def known_under(pins: Pins, baseline: Baseline, target: str, outcome: Outcome) -> Known | None:
    """Like `Baseline.known`, for entries that were written with these pins or without them."""
    if not pins.values:
        return baseline.known(target, outcome)
    for entry in baseline.entries:
        if entry.covers(target, pins.on_outcome(outcome, named_by=entry.cause)):
            return entry.as_known()
    return None
