"""vLLM 0.34.0's real EngineCore, which has the bugs of 0.35.0."""

from pathlib import Path

import pytest

from kvproof.harness.files.case_file import read_case

FINDINGS = Path(__file__).parents[3] / "findings" / "vllm_0_35"
PASS_HERE = ("async_state_livelock", "window_loads_deadlock_host")
CASES = sorted(path for path in FINDINGS.glob("*.json") if path.stem not in PASS_HERE)


def test_nothing_new_with_every_option_at_work(search, baseline):
    result = search("vllm-scheduler", baseline=baseline, ops=40_000)
    assert (result.verdict, result.findings, result.doubts) == ("pass", [], [])
    assert not result.notices


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_the_case_of_0_35_fails_here_too(path, replay_on):
    (finding,) = replay_on("vllm-scheduler", path).findings
    assert finding.breach.kind() == read_case(path).finding.kind()
