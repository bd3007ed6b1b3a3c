"""An engine that turns a loop of its own is judged by what it does with the simulated device."""

import html
import json
import runpy
from pathlib import Path

import pytest

from kvproof import Config
from kvproof.harness.cases.case import Breach, Case
from kvproof.harness.cases.ops import Deliver
from kvproof.harness.cases.results import Finding, Subject
from kvproof.harness.files.case_file import case_file_of

ADAPTER = Path(__file__).parents[2] / "adapters" / "own_loop.py"
LOOPS = runpy.run_path(ADAPTER)


def test_a_correct_loop_passes_with_every_op(search):
    result = search(LOOPS["correct"], ops=15_000)
    assert (result.verdict, result.findings, result.doubts) == ("pass", [], [])
    assert all(result.reached[name] for name in ("pauses", "sleeps", "host_hit_blocks", "aborts"))


@pytest.mark.parametrize(
    ("loop", "property", "signature"),
    [
        ("SharesDraftKv", "right-kv", "draft KV differs in the next token"),
        ("DraftsPastItsBlocks", "right-kv", "no slot for the draft model"),
        ("SwallowsATokenOfABatch", "matches-spec", "a sampled token is not delivered"),
        ("SwallowsTheLastToken", "matches-spec", "a sampled token is not delivered"),
        ("RepeatsItsTokens", "matches-spec", "a token is delivered that was not sampled"),
        ("NeverRests", "progress", "an idle engine never goes quiet"),
        ("SleepsOnItsCache", "right-kv", "never written"),
        ("FeedsItsDraftModelUnshifted", "matches-spec", "the draft model is fed a wrong token"),
        ("AddsATokenOnAbort", "matches-spec", "an aborted request is handed too many tokens"),
    ],
)
def test_a_broken_loop_is_found(search, loop, property, signature):
    target = LOOPS["target_of"](
        LOOPS[loop], layouts=(("full",),), lower_tiers=(), evicts_early=True
    )
    (finding,) = search(target, ops=20_000, fail_fast=True).findings
    assert finding.breach.kind() == (property, signature)


@pytest.mark.parametrize(
    ("broken", "mended", "rules", "signature"),
    [
        (
            "StartsFromAnyState",
            "WipesItsFirstState",
            {"layouts": (("full", "state"),), "lower_tiers": ()},
            "a first state is not blank",
        ),
        ("CopiesNoDraftKv", "CopiesDraftKv", {"layouts": (("full",),)}, "draft KV "),
    ],
)
def test_only_the_broken_one_of_a_pair_fails(search, broken, mended, rules, signature):
    def findings_of(loop):
        target = LOOPS["target_of"](LOOPS[loop], evicts_early=True, partial_reuse=False, **rules)
        return search(target, ops=3000, fail_fast=True).findings

    assert findings_of(broken)[0].breach.signature.startswith(signature)
    assert findings_of(mended) == []


def test_an_engine_s_error_is_the_cause_but_for_its_names_and_numbers(search):
    target = LOOPS["target_of"](LOOPS["GivesUpItsVictims"], evicts_early=True)
    (finding,) = search(target, ops=20_000, fail_fast=True).findings
    assert finding.breach.kind() == ("progress", "a request is dropped")
    assert finding.breach.cause.startswith("no room for; needs ")


def test_a_flag_is_drawn_named_and_saved(search, replay_on):
    flags = {"urgent": "none"}
    target = LOOPS["target_of"](LOOPS["LosesFlaggedRequests"], request_flags=flags)
    (finding,) = search(target, ops=20_000, fail_fast=True).findings
    assert finding.breach.cause.endswith("needs the flag urgent")
    assert json.loads(finding.path.read_text())["format"] == 2
    assert replay_on(target, finding.path).verdict == "fail"
    assert "the flag urgent" in replay_on(LOOPS["correct"], finding.path).doubts[0]


def test_a_race_is_told_with_its_batches_and_what_was_in_flight(cli, tmp_path):
    racing = f"{ADAPTER}:racing"
    checked = cli("check", racing, "--seed", 1, "--ops", 20_000, "--fail-fast", "--json")
    (finding,) = checked.value["findings"]
    lines = [line for step in finding["details"] for line in step]
    assert len(finding["details"]) == len(finding["steps"])
    assert any(line.startswith("step 1: ") and ", in blocks [" in line for line in lines)
    assert any(line.startswith("in flight: a load from host blocks [") for line in lines)

    in_the_terminal = cli("replay", finding["case"], "--target", racing).stdout
    cli("report", finding["case"], "--target", racing, "--out", "page.html")
    page = html.unescape((tmp_path / "page.html").read_text())
    assert [line for line in lines if line not in in_the_terminal or line not in page] == []
    assert cli("replay", finding["case"], "--target", f"{ADAPTER}:correct").returncode == 0


def test_a_scheduler_s_late_copy_needs_format_2():
    def format_of(contract):
        case = Case(contract, Config(1, 1), (Deliver(),))
        return case_file_of(Finding(Subject("own"), case, Breach("right-kv", ""), [], 0)).format

    assert [format_of("cache"), format_of("scheduler")] == [1, 2]


def test_only_a_case_that_needs_it_is_saved_in_format_2(search, replay_on):
    def found(loop):
        target = LOOPS["target_of"](LOOPS[loop], evicts_early=True)
        return search(target, ops=20_000, fail_fast=True).findings[0].path

    with_a_sleep, without = found("SleepsOnItsCache"), found("NeverRests")
    assert [json.loads(path.read_text())["format"] for path in (with_a_sleep, without)] == [2, 1]
    assert replay_on("plain", with_a_sleep).verdict == "inconclusive"
