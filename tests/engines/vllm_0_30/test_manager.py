"""vLLM 0.30.0's real KVCacheManager, and the bugs that it has."""

from pathlib import Path

import pytest

from kvproof.harness.files.case_file import read_case

FINDINGS = Path(__file__).parents[3] / "findings"
CASES = sorted((FINDINGS / "vllm_0_30").glob("*.json"))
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
    def a_second_reader_is_not_counted(patches):
        def touch(pool, blocks):
            for block in blocks:
                if not block.is_null and not block.ref_cnt:
                    pool.free_block_queue.remove(block)
                    block.ref_cnt = 1

        patches.setattr("vllm.v1.core.block_pool.BlockPool.touch", touch)

    breach = found_when_patched("vllm", a_second_reader_is_not_counted)
    assert breach.property in ("sole-writer", "no-leak", "no-crash")
