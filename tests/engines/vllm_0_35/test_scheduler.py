"""vLLM 0.35.0's real EngineCore, and the bugs that were found through it."""

from pathlib import Path

import pytest

from kvproof import Config
from kvproof.harness.files.baseline import read_baseline
from kvproof.harness.files.case_file import read_case
from kvproof.reference.limits import rules_under
from kvproof.reference.target import UsageError
from kvproof.testing import load_target, machine_tests, regression_tests

FINDINGS = Path(__file__).parents[3] / "findings"
CASES = sorted((FINDINGS / "vllm_0_35").glob("*.json"))

test_machines = machine_tests("vllm-scheduler", baseline=FINDINGS / "baseline.toml", runs=1)
test_the_baseline_lists = regression_tests(
    FINDINGS / "vllm_0_35", "vllm-scheduler", baseline=FINDINGS / "baseline.toml"
)


def test_nothing_new_with_every_option_at_work(search, baseline):
    result = search("vllm-scheduler", baseline=baseline, ops=20_000)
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
    assert breach.property in ("right-kv", "sole-writer", "no-crash", "events")  # None is sent.


def test_a_block_that_is_not_wiped_between_groups_is_found(found_when_patched):
    def nothing_is_wiped(patches):
        never = property(lambda config: False, lambda config, value: None)
        config = "vllm.v1.kv_cache_interface.KVCacheConfig"
        patches.setattr(f"{config}.needs_kv_cache_zeroing", never, raising=False)

    breach = found_when_patched("vllm-scheduler", nothing_is_wiped)
    assert breach.signature == "a block keeps another group's bytes"


def test_freeing_the_blocks_of_a_step_in_flight_is_found(found_when_patched):
    def frees_are_not_deferred(patches):
        never = property(lambda scheduler: False, lambda scheduler, value: None)
        scheduler = "vllm.v1.core.sched.scheduler.Scheduler"
        patches.setattr(f"{scheduler}.defer_block_free", never, raising=False)

    # It shows about once in 6,000 drawn ops, and the search stops there.
    breach = found_when_patched("vllm-scheduler", frees_are_not_deferred, ops=100_000)
    assert breach.property in ("right-kv", "sole-writer")


def test_a_fix_to_the_runner_s_order_shows_as_a_pass(replay_on, monkeypatch):
    from vllm.v1.worker.gpu.model_runner import GPUModelRunner

    update_requests = GPUModelRunner.update_requests

    def flush_first(runner, plan):
        if plan.kv_connector_metadata:
            runner.kv_connector.kv_connector.handle_preemptions(plan.kv_connector_metadata)
        update_requests(runner, plan)

    monkeypatch.setattr(GPUModelRunner, "update_requests", flush_first)
    case = FINDINGS / "vllm_0_35" / "zeroed_before_flush.json"
    assert replay_on("vllm-scheduler", case).verdict == "pass"


def test_each_bug_of_the_shipped_list_has_a_case_and_a_script(baseline):
    reasons = {e.reason for e in read_baseline(baseline).entries if e.names("vllm-scheduler")}
    assert len(reasons) == len([path for path in CASES if path.with_suffix(".py").exists()])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("offload_chunk", 0),
        ("drafts", -1),
        ("watermark", 150),
        ("watermark", "25"),
        ("hash_size", 7),
        ("async", "false"),
        ("connector", "nixl"),
    ],
)
def test_a_value_that_no_case_can_run_with_is_a_usage_error(name, value):
    with pytest.raises(UsageError, match=f"^the option {name} is"):
        load_target("vllm-scheduler").scheduler(Config(2, 8, options={name: value}))


@pytest.mark.parametrize(
    "name",
    [
        "load_writes_whole_blocks",
        "load_skips_old_windows",
        "lazy_host_mirrors_the_device",
        "waits_for_a_shared_state",
    ],
)
def test_what_it_does_by_design_is_no_finding(name, replay_on):
    assert replay_on("vllm-scheduler", Path(__file__).with_name(f"{name}.json")).verdict == "pass"


def test_a_host_under_arc_may_keep_nothing_new():
    def rules(policy):
        options = {"offload": "native", "offload_policy": policy}
        config = Config(2, 8, host_blocks=8, options=options)
        return rules_under(load_target("vllm-scheduler").rules, config)

    assert rules("arc").favours_old_blocks
    assert not rules("lru").favours_old_blocks


def test_an_exception_that_loading_meets_in_a_tested_release_is_a_finding(found_when_patched):
    def no_event_can_be_built(patches):
        patches.delattr("vllm.v1.core.block_pool.BlockPool._build_block_stored_event")

    breach = found_when_patched("vllm-scheduler", no_event_can_be_built)
    assert breach.signature.startswith("AttributeError")
