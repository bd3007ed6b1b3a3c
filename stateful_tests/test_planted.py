"""The search finds each planted bug unaided, and shrinks it."""

from dataclasses import replace
from statistics import median

import pytest

from kvproof.harness.cases.ops import AddRoot, Clear
from kvproof.harness.cases.violation import PROPERTIES
from kvproof.harness.execution.single_case import fuel_for, run_guarded
from kvproof.harness.files.case_file import read_case
from kvproof.targets.planted import BUGS
from kvproof.testing import load_target

# Growth counts from the 1,000th request on, so its case has thousands of ops, each a second to try.
TOO_LONG_TO_TRY_EACH_OP = "aborts-kept"
SLOWEST_TO_FIND = "key-skips-middle"


def steps_to(breach, case):
    return (*case.ops, *breach.ending)


def found_and_short(name, search, regression):
    (finding,) = search(f"planted:{name}", ops=200_000, fail_fast=True, patience=2).findings
    assert finding.breach.property in BUGS[name].properties
    assert run_guarded(load_target("plain"), finding.case, patience=60).breach is None
    # A second symptom that takes more steps than the first has a case of its own.
    of_symptom = regression(f"{name}-{finding.breach.property}")
    stored = read_case(of_symptom if of_symptom.exists() else regression(name))
    stored_length = len(steps_to(stored.finding, stored))
    assert len(steps_to(finding.breach, finding.case)) <= 2 * stored_length + 2
    return finding


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.soak if name == SLOWEST_TO_FIND else pytest.mark.long)
        for name in BUGS
        if name != TOO_LONG_TO_TRY_EACH_OP
    ],
)
def test_found_and_shrunk_until_no_op_can_go(name, search, regression):
    finding = found_and_short(name, search, regression)
    target, case = load_target(f"planted:{name}"), finding.case
    steps = steps_to(finding.breach, case)
    for index in range(len(case.ops)):
        shorter = replace(case, ops=case.ops[:index] + case.ops[index + 1 :])
        fuel = fuel_for(shorter) if finding.breach.property == "terminates" else None
        if breach := run_guarded(target, shorter, patience=60, fuel=fuel).breach:
            # What ends every case may take the place of the op, but it must not be quicker.
            others = steps_to(breach, shorter)
            assert others == steps or len(others) > len(steps)


@pytest.mark.soak
def test_growth_is_found_in_a_long_case(search, regression):
    finding = found_and_short(TOO_LONG_TO_TRY_EACH_OP, search, regression)
    assert finding.breach.signature == "an idle cache grows"


@pytest.mark.parametrize(
    "options",
    [{"seed": seed} for seed in range(10)] + [{"driver": "hypothesis"}],
    ids=str,
)
def test_the_clear_hang_shrinks_to_its_two_calls(search, options):
    (finding,) = search("planted:clear-hang", fail_fast=True, patience=0.5, **options).findings
    assert finding.case.ops == (AddRoot(), Clear())
    assert "stuck at kvproof/targets/planted/trees.py:" in finding.breach.message


def test_every_property_has_a_planted_bug_that_it_catches(regression):
    assert {read_case(regression(name)).finding.property for name in BUGS} == set(PROPERTIES)


def test_the_median_case_has_at_most_six_ops(regression):
    assert median(len(read_case(regression(name)).ops) for name in BUGS) <= 6
