"""vLLM 0.24.0's real KVCacheManager, and the bugs that it has."""

from pathlib import Path

import pytest

from kvproof.harness.files.case_file import read_case

FINDINGS = Path(__file__).parents[3] / "findings"
# It has the bugs of 0.30.0 too.
CASES = sorted([*FINDINGS.glob("vllm_0_24/*.json"), *FINDINGS.glob("vllm_0_30/*.json")])
each_case = pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)


def test_a_search_finds_just_the_known_bugs(search, baseline):
    result = search("vllm", baseline=baseline, ops=40_000)
    assert (result.verdict, result.findings, result.doubts) == ("pass", [], [])
    assert len({known.reason for known in result.known}) == len(CASES)


@each_case
def test_the_case_fails(path, replay_on):
    (finding,) = replay_on("vllm", path).findings
    assert finding.breach.kind() == read_case(path).finding.kind()


@each_case
def test_the_engine_alone_shows(path, reproduce):
    assert reproduce(path.parent.name, path.stem).startswith("BUG: ")


def test_a_flaw_is_found_behind_the_baseline(found_when_patched):
    def no_block_is_freed(patches):
        patches.setattr("vllm.v1.core.block_pool.BlockPool.free_blocks", lambda *given: None)

    assert found_when_patched("vllm", no_block_is_freed).property == "no-leak"
