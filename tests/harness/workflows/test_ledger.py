"""Which failures get a triage, after others like them have had theirs."""

import pytest

from kvproof import Config, Target
from kvproof.harness.cases.case import Breach, Case, Outcome
from kvproof.harness.cases.pins import Pins
from kvproof.harness.cases.results import Observer, Result, Subject
from kvproof.harness.files.baseline import Baseline
from kvproof.harness.search.suspects import OPS_BETWEEN_SAMPLES, Lead, Suspect
from kvproof.harness.workflows.ledger import Ledger
from kvproof.reference.tree import SpecTree


def failure(property_name, signature):
    return Outcome(Case("tree", Config(1, 1), ()), Breach(property_name, "it failed", signature))


CRASH = failure("no-crash", "KeyError in remove")
HANG = failure("terminates", "remove")
STANDSTILL = failure("progress", "nothing is scheduled")


@pytest.mark.parametrize(
    ("met", "shrunk", "is_tried_again"),
    [
        (CRASH, CRASH, False),
        (HANG, HANG, False),
        (STANDSTILL, STANDSTILL, True),
        (STANDSTILL, CRASH, True),
        (HANG, CRASH, True),
    ],
)
def test_a_failure_that_shrank_into_another_is_tried_again(met, shrunk, is_tried_again, tmp_path):
    """The other may be a second bug, which this case happened to lie next to."""
    target, result = Target(tree=SpecTree), Result("own", 1)
    ledger = Ledger(target, Subject("own"), Baseline(), result, tmp_path, Observer(), Pins())
    ledger.follow(Suspect(met, Lead.of(met), ops=0, seconds=0), iter([met, shrunk]), patience=1)
    later = Suspect(met, Lead.of(met), ops=OPS_BETWEEN_SAMPLES, seconds=1)
    assert [finding.breach for finding in result.findings] == [shrunk.breach]
    assert ledger.wants(later) == is_tried_again
