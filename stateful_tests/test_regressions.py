"""Every saved case passes on a correct cache, and still fails on the target that it names."""

from pathlib import Path

import pytest

from kvproof.harness.files.case_file import read_case
from kvproof.targets.planted import BUGS

PATHS = sorted(Path(__file__).with_name("regressions").glob("*.json"))
PLANTED_PATHS = [path for path in PATHS if read_case(path).target.startswith("planted:")]
each_case = pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)


def test_every_planted_bug_has_a_case():
    assert {f"planted:{name}" for name in BUGS} <= {read_case(path).target for path in PATHS}


@each_case
def test_passes_on_a_correct_cache(path, replay_on):
    """The implementation is no scheduler, so those cases run on the plain one."""
    target = "plain" if read_case(path).contract == "scheduler" else "builtin"
    result = replay_on(target, path)
    assert (result.verdict, result.findings, result.doubts) == ("pass", [], [])


@pytest.mark.parametrize("path", PLANTED_PATHS, ids=lambda path: path.stem)
def test_fails_on_its_planted_bug(path, replay_on):
    stored = read_case(path)
    (finding,) = replay_on(stored.target, path).findings
    assert finding.breach.property in BUGS[stored.target.removeprefix("planted:")].properties
    assert finding.breach.kind() == stored.finding.kind()
