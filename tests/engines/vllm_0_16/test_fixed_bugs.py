"""The search finds the publicly reported bugs of vLLM 0.16.0 unaided."""

from pathlib import Path

import pytest

from kvproof.harness.files.case_file import read_case

CASES = sorted((Path(__file__).parents[3] / "findings" / "vllm_0_16").glob("*.json"))
each_case = pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)


def test_one_search_finds_all_five(search):
    found = {finding.breach.kind() for finding in search("vllm", ops=60_000).findings}
    assert len(CASES) == 5
    assert found >= {read_case(path).finding.kind() for path in CASES}


def test_a_patched_flaw_is_found(search, replay_on):
    with pytest.MonkeyPatch.context() as patches:
        patches.setattr("vllm.v1.core.block_pool.BlockPool.free_blocks", lambda *given: None)
        (finding,) = search("vllm", fail_fast=True).findings
    assert finding.breach.property == "no-leak"
    assert replay_on("vllm", finding.path).verdict == "pass"


@each_case
def test_the_case_fails(path, replay_on):
    (finding,) = replay_on("vllm", path).findings
    assert finding.breach.kind() == read_case(path).finding.kind()


@each_case
def test_the_engine_alone_shows(path, reproduce):
    assert reproduce("vllm_0_16", path.stem).startswith("BUG: ")
