"""LMDeploy 0.18.0's engine under its own loop, and the bugs that were found through it."""

import time
from itertools import count
from pathlib import Path

import pytest

from kvproof import Config
from kvproof.harness.cases import ops
from kvproof.harness.cases.case import Case
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.execution.single_case import run_guarded
from kvproof.harness.files.baseline import read_baseline
from kvproof.testing import load_target, regression_tests

BUGS = [
    "cancelled_chunk_crash",
    "decode_checkpoint_ahead",
    "full_prompt_stays_in_batch",
    "readmit_shares_block",
    "stale_decode_row",
    "state_advanced_twice",
    "window_never_admitted",
]
FINDINGS = Path(__file__).parents[3] / "findings"

test_the_baseline_lists = regression_tests(FINDINGS / "lmdeploy_0_18", "lmdeploy", known_bugs=True)


@pytest.fixture(autouse=True)
def _imported():
    load_target("lmdeploy")  # A patch imports it, which needs the stand-ins.


@pytest.mark.parametrize("name", BUGS)
def test_the_bug_has_its_evidence(name, check_evidence):
    check_evidence("lmdeploy_0_18", name)


def test_the_search_meets_the_listed_bugs_and_nothing_new(search, baseline, listed_bugs):
    result = search("lmdeploy", baseline=baseline, ops=15_000)
    assert (result.verdict, result.findings, result.doubts) == ("pass", [], [])
    assert len(listed_bugs("lmdeploy")) == len(BUGS)
    assert len(result.known) >= 3


@pytest.mark.parametrize("name", ["readmit_shares_block", "state_advanced_twice"])
def test_freeing_what_is_preempted_mends(name, root, replay_on, monkeypatch):
    from lmdeploy.pytorch.paging.seq_states.states import ReadyState

    evict = ReadyState.evict

    def evict_and_free(state):
        evict(state)
        state.release_paging_resources()

    monkeypatch.setattr(ReadyState, "evict", evict_and_free)
    case = root / "findings" / "lmdeploy_0_18" / f"{name}.json"
    assert replay_on("lmdeploy", case).verdict == "pass"


@pytest.mark.parametrize(
    ("b_stops", "clue"),
    [(False, "the pool has little room to spare"), (True, "a request nearly fills the full pool")],
)
def test_the_stall_after_a_leaked_hit_is_listed(b_stops, clue, baseline):
    """C preempts A, whose next hit is a block of C's. Nothing frees that block again."""
    shared = (2, 1, 1, 2, 1, 1, 1, 2, 1)
    steps = (
        ops.Submit("A", PromptData(shared), (2, 1, 3), stops=True),
        ops.Submit("B", PromptData((1,) * 7), (1,) * 6, stops=b_stops),
        ops.Submit("C", PromptData((*shared, 2, 2, 1, 1, 1))),
    )
    config = Config(2, 9, options={"prefix_caching": True, "prefill_blocks": 4})
    outcome = run_guarded(load_target("lmdeploy"), Case("scheduler", config, steps), patience=5)
    assert outcome.breach.cause.startswith(clue)
    assert any(entry.covers("lmdeploy", outcome, {}) for entry in read_baseline(baseline).entries)


def survivors_of_an_eviction():
    """Eight prompts leave a block each, and a long one takes the room of about half of those."""
    prompts = [PromptData((token,) * 5) for token in range(10, 18)]
    served = [ops.Submit(f"A{at}", prompt) for at, prompt in enumerate(prompts)]
    evicting = (*served, ops.Schedule(20), ops.Submit("B", PromptData((9,) * 53)), ops.Schedule(20))
    config = Config(4, 20, options={"prefix_caching": True, "batch_max": 4})
    survivors = []
    for prompt in prompts:
        case = Case("scheduler", config, (*evicting, ops.Submit("C", prompt), ops.Schedule(5)))
        if run_guarded(load_target("lmdeploy"), case, patience=5).reached["hits"]:
            survivors.append(prompt)
    return survivors


def test_what_it_evicts_depends_on_neither_the_clock_nor_addresses(monkeypatch):
    survivors = survivors_of_an_eviction()
    assert 0 < len(survivors) < 8
    monkeypatch.setattr(time, "perf_counter", count(step=-1).__next__)
    monkeypatch.setattr("builtins.id", lambda thing, address_of=id: -address_of(thing))
    assert survivors_of_an_eviction() == survivors


def test_a_flaw_in_the_loop_s_own_policy_is_found(found_when_patched):
    def it_never_prefills(patches):
        maker = "lmdeploy.pytorch.engine.inputs_maker.InputsMakerAsync"
        patches.setattr(f"{maker}.do_prefill_default", lambda maker: False)

    assert found_when_patched("lmdeploy", it_never_prefills).property == "progress"


def test_a_flaw_in_the_worker_s_batch_is_found(found_when_patched):
    def decoding_stands_still(patches):
        patches.setattr("lmdeploy.pytorch.model_inputs.ModelInputs.step", lambda inputs, *_: inputs)

    breach = found_when_patched("lmdeploy", decoding_stands_still)
    assert breach.property in ("matches-spec", "progress")


def test_a_leak_is_found(found_when_patched):
    def nothing_is_freed(patches):
        manager = "lmdeploy.pytorch.paging.block_manager.DefaultBlockManager"
        patches.setattr(f"{manager}.free", lambda _, sequence: sequence.logical_blocks.reset())

    assert found_when_patched("lmdeploy", nothing_is_freed).property == "no-leak"
