"""vLLM 0.35.0's real KVCacheManager."""

import json
from pathlib import Path

import pytest

from kvproof import Config, Group
from kvproof.harness.cases.case import Case
from kvproof.harness.cases.ops import Admit
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.execution.executor import Executor
from kvproof.testing import load_target, machine_tests, regression_tests

test_machines = machine_tests("vllm")
test_the_bugs_of_0_16_are_fixed = regression_tests(
    Path(__file__).parents[3] / "findings" / "vllm_0_16", "vllm"
)

POOL = "vllm.v1.core.block_pool.BlockPool"


def test_no_false_alarm_with_every_feature_reached(search):
    result = search("vllm", ops=40_000)
    assert (result.verdict, result.findings, result.doubts) == ("pass", [], [])
    assert all(
        result.reached[name] for name in ("window_hits", "state_hits", "hybrid_hits", "events")
    )


def test_refused_requests_leave_nothing_behind():
    hybrid = Config(1, 4, (Group("full"), Group("state")))
    refused = [Admit(f"R{number}", PromptData((1,) * 20)) for number in range(500)]
    outcome = Executor(load_target("vllm")).run(Case("cache", hybrid, tuple(refused)))
    assert (outcome.breach, outcome.reached["refusals"]) == (None, 500)


def keys_without_extras(patches):
    from vllm.v1.core import kv_cache_utils

    original = kv_cache_utils.hash_block_tokens
    patches.setattr(kv_cache_utils, "hash_block_tokens", lambda *given: original(*given[:3]))


def freed_by_the_first_reader(patches):
    def touch(pool, blocks):
        for block in blocks:
            if not block.is_null and not block.ref_cnt:
                pool.free_block_queue.remove(block)
                block.ref_cnt = 1

    patches.setattr(f"{POOL}.touch", touch)


def one_block_is_never_freed(patches):
    from vllm.v1.core.block_pool import BlockPool

    original = BlockPool.free_blocks
    patches.setattr(
        BlockPool,
        "free_blocks",
        lambda pool, blocks, **how: original(pool, list(blocks)[:2], **how),
    )


def hits_stop_at_two_tokens(patches):
    patches.setattr(
        "vllm.v1.request.Request.get_max_cache_hit_length",
        lambda request, _: min(request.num_tokens - 1, 2),
    )


def reset_waits_for_requests(patches):
    from vllm.v1.core.block_pool import BlockPool

    original = BlockPool.reset_prefix_cache

    def reset(pool):
        while pool.get_num_free_blocks() < pool.num_gpu_blocks - 1:
            continue
        return original(pool)

    patches.setattr(BlockPool, "reset_prefix_cache", reset)


def evictions_are_not_announced(patches):
    patches.setattr(f"{POOL}._emit_block_removed_events", lambda pool, hashes: None)


@pytest.mark.parametrize(
    ("flaw", "properties"),
    [
        (keys_without_extras, "right-kv sole-writer"),
        (freed_by_the_first_reader, "sole-writer no-leak no-crash"),
        (one_block_is_never_freed, "no-leak"),
        (hits_stop_at_two_tokens, "reuses"),
        (reset_waits_for_requests, "terminates"),
        (evictions_are_not_announced, "events"),
    ],
)
def test_a_patched_flaw_is_found(found_when_patched, flaw, properties):
    assert found_when_patched("vllm", flaw).property in properties.split()


def test_a_trace_gives_the_hits_of_the_spec(cli):
    requests = [{"input_length": 48, "hash_ids": [n % 3, n % 5 + 10, n + 20]} for n in range(40)]
    targets = ("--target", "vllm", "--target", "spec")
    value = cli(
        "trace", "-", *targets, "--capacity-tokens", 512, "--json", input=json.dumps(requests)
    ).value
    vllm, spec = (run["hit_tokens"] for run in value["runs"])
    assert (value["verdict"], vllm) == ("pass", spec)
    assert vllm > 0
