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

# Shrinking these ends by the clock, so how far it gets depends on the machine.
OUTLAST_THE_SHRINKER = ("aborts-kept", "key-skips-middle")


def steps_to(breach, case):
    return len(case.ops) + len(breach.ending)


def found(name, search):
    (finding,) = search(f"planted:{name}", ops=200_000, fail_fast=True, patience=2).findings
    assert finding.breach.property in BUGS[name].properties
    assert run_guarded(load_target("plain"), finding.case, patience=60).breach is None
    return finding


@pytest.mark.long
@pytest.mark.parametrize("name", [name for name in BUGS if name not in OUTLAST_THE_SHRINKER])
def test_found_and_shrunk_until_no_op_can_go(name, search, regression):
    finding = found(name, search)
    target, case = load_target(f"planted:{name}"), finding.case
    for index in range(len(case.ops)):
        shorter = replace(case, ops=case.ops[:index] + case.ops[index + 1 :])
        breach = run_guarded(target, shorter, patience=60, fuel=fuel_for(shorter)).breach
        assert breach is None or steps_to(breach, shorter) >= steps_to(finding.breach, case)
    stored = read_case(regression(name))
    assert steps_to(finding.breach, case) <= 2 * steps_to(stored.finding, stored) + 2


@pytest.mark.long
@pytest.mark.parametrize("name", OUTLAST_THE_SHRINKER)
def test_found_in_a_large_case(name, search):
    assert read_case(found(name, search).path).ops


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
