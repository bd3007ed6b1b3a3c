"""TokenSpeed's C++ scheduler 0.1.42, and the bugs that were found through it."""

from pathlib import Path

import pytest

from kvproof import Config, Group
from kvproof.harness.cases import ops
from kvproof.harness.cases.case import Case
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.execution.single_case import run_guarded
from kvproof.targets.engines.tokenspeed.transfers import Transfers
from kvproof.testing import load_target, regression_tests

BUGS = ["refused_retraction", "scattered_pages_stall"]
FINDINGS = Path(__file__).parents[3] / "findings"

test_the_baseline_lists = regression_tests(
    FINDINGS / "tokenspeed_0_1", "tokenspeed", known_bugs=True
)


@pytest.mark.parametrize("name", BUGS)
def test_the_bug_has_its_evidence(name, check_evidence):
    check_evidence("tokenspeed_0_1", name)


@pytest.mark.parametrize(
    "name", ["overlapped_step_takes_a_state", "waits_behind_an_aborted_prompt", "slow_prefill"]
)
def test_what_it_does_by_design_is_no_finding(name, replay_on):
    assert replay_on("tokenspeed", Path(__file__).with_name(f"{name}.json")).verdict == "pass"


def test_a_refusal_for_want_of_a_whole_window_raises_no_doubt():
    groups = Group("full"), Group("window", window=853)
    config = Config(2, 91, groups=groups, options={"budget_blocks": 1})
    case = Case("scheduler", config, (ops.Submit("A", PromptData((1,) * 12), (1,)),))
    reached = run_guarded(load_target("tokenspeed"), case, patience=5).reached
    assert (reached["refusals"], reached["doubtful_refusals"]) == (1, 0)


def test_the_search_meets_the_listed_bugs_and_nothing_new(search, baseline, listed_bugs):
    result = search("tokenspeed", baseline=baseline, ops=15_000)
    assert (result.verdict, result.findings, result.doubts) == ("pass", [], [])
    assert len(listed_bugs("tokenspeed")) == len(BUGS)
    assert all(result.reached[name] for name in ("window_hits", "state_hits", "clears"))


@pytest.mark.parametrize("what", ["a write-back", "a snapshot", "a load", "a restore"])
def test_each_kind_of_copy_is_needed(found_when_patched, what):
    """The engine is compiled, so the flaw goes into the runtime that the adapter stands for."""
    launch = Transfers._launch

    def copy_nothing(transfers, kind, copies, *rest):
        launch(transfers, kind, [] if kind == what else copies, *rest)

    def patch(patches):
        patches.setattr(Transfers, "_launch", copy_nothing)

    assert found_when_patched("tokenspeed", patch, ops=30_000).property == "right-kv"
