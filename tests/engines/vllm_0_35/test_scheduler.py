"""vLLM 0.35.0's real Scheduler, and the bugs that were found through it."""

from pathlib import Path

import pytest

from kvproof.harness.files.case_file import read_case
from kvproof.testing import machine_tests, regression_tests

FINDINGS = Path(__file__).parents[3] / "findings"
CASES = sorted((FINDINGS / "vllm_0_35").glob("*.json"))

test_machines = machine_tests("vllm-scheduler", baseline=FINDINGS / "baseline.toml", runs=1)
test_the_baseline_lists = regression_tests(
    FINDINGS / "vllm_0_35", "vllm-scheduler", baseline=FINDINGS / "baseline.toml"
)


def test_nothing_new_with_every_option_at_work(search, baseline):
    result = search("vllm-scheduler", baseline=baseline, ops=40_000)
    assert (result.verdict, result.findings, result.doubts) == ("pass", [], [])
    assert result.known


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_the_case_still_fails(path, replay_on):
    (finding,) = replay_on("vllm-scheduler", path).findings
    assert finding.breach.kind() == read_case(path).finding.kind()


@pytest.mark.parametrize("name", [path.stem for path in CASES if path.with_suffix(".py").exists()])
def test_the_engine_alone_shows(name, reproduce):
    assert reproduce("vllm_0_35", name).startswith("BUG: ")


def test_a_flaw_is_found_behind_the_baseline(found_when_patched):
    def evicted_blocks_stay_cached(patches):
        def evict(pool, block):
            block.reset_hash()

        patches.setattr("vllm.v1.core.block_pool.BlockPool._maybe_evict_cached_block", evict)

    breach = found_when_patched("vllm-scheduler", evicted_blocks_stay_cached)
    assert breach.property in ("right-kv", "sole-writer", "no-crash")
