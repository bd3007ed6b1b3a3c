"""Ask a baseline about a breach whose case leaves options out, since they are pinned or implied."""

from kvproof.harness.cases.case import Outcome
from kvproof.harness.cases.pins import Pins
from kvproof.harness.cases.results import Known
from kvproof.harness.files.baseline import Baseline
from kvproof.reference.limits import rules_under
from kvproof.reference.target import Rules


def known_under(
    pins: Pins, rules: Rules, baseline: Baseline, target: str, outcome: Outcome
) -> Known | None:
    """Return why the breach is accepted, by an entry written with these pins or without them."""
    allowed = rules_under(rules, pins.on_case(outcome.case).config).options
    implied = {name: values[0] for name, values in allowed.items()}
    for entry in baseline.entries:
        if entry.covers(target, pins.on_outcome(outcome, named_by=entry.cause), implied):
            return entry.as_known()
    return None
