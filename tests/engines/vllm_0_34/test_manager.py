"""vLLM 0.34.0's real KVCacheManager."""

from pathlib import Path

from kvproof.testing import regression_tests

FINDINGS = Path(__file__).parents[3] / "findings"

test_the_bugs_of_0_16_are_fixed = regression_tests(FINDINGS / "vllm_0_16", "vllm")
test_the_bug_of_0_24_is_fixed = regression_tests(FINDINGS / "vllm_0_24", "vllm")


def test_no_false_alarm_with_every_feature_reached(search):
    result = search("vllm", ops=40_000)
    assert (result.verdict, result.findings, result.doubts) == ("pass", [], [])
    assert not result.notices
    assert all(
        result.reached[name] for name in ("window_hits", "state_hits", "hybrid_hits", "events")
    )


def test_a_patched_flaw_is_found(found_when_patched):
    def evictions_are_not_announced(patches):
        patches.setattr(
            "vllm.v1.core.block_pool.BlockPool._emit_block_removed_events", lambda *given: None
        )

    assert found_when_patched("vllm", evictions_are_not_announced).property == "events"
