"""Nothing is dropped in silence, and one bug hides no other."""

import itertools
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from kvproof import Rules, Target
from kvproof.harness.cases.results import Result
from kvproof.harness.files.case_file import read_case
from kvproof.harness.reports.step_summary import step_summary
from kvproof.reference.target import UsageError
from kvproof.reference.tree import SpecTree
from kvproof.targets.plain import RULES
from kvproof.targets.planted import BUGS


def tree_that(action):
    """Return a target that calls `action` with each prompt that it is about to remove."""

    class Tree(SpecTree):
        def remove(self, prompt):
            action(prompt)
            super().remove(prompt)

    return Target(tree=Tree, rules=Rules(scope_fields=("salt",)))


def at_call(number, action):
    """A count for the whole process stands in for a race: a search meets it, a replay does not."""
    calls = itertools.count(1)
    return tree_that(lambda prompt: next(calls) == number and action())


def baseline_of(finding, folder):
    breach, path = finding.breach, folder / "known.toml"
    path.write_text(
        f"format = 2\n[[known]]\ntarget = 'own'\nproperty = '{breach.property}'\n"
        f"signature = '{breach.signature}'\ncause = '{breach.cause}'\nreason = 'known'"
    )
    return path


def test_a_hang_that_does_not_replay_is_inconclusive_and_keeps_its_case(search):
    result = search(at_call(30, threading.Event().wait), ops=1500, patience=0.3)
    (unconfirmed,) = result.unconfirmed
    assert (result.verdict, result.findings) == ("inconclusive", [])
    assert "in wait" in read_case(unconfirmed.path).finding.stack[-1]


def test_an_exception_that_does_not_replay_is_a_finding(search):
    (finding,) = search(at_call(30, lambda: 1 / 0), ops=1500).findings
    assert finding.breach.cause.endswith("; does not replay")


def test_a_slow_call_is_waited_for_and_the_result_says_so(search):
    result = search(at_call(1, lambda: time.sleep(0.7)), ops=500)
    assert result.verdict == "pass"
    assert result.notices[0].startswith("the target is slow: long calls, above all of remove")


def test_a_call_that_outlasts_its_fuel_and_returns_is_no_finding(search):
    def compute():
        until = time.process_time() + 0.4
        while time.process_time() < until:
            pass

    result = search(at_call(1, compute), ops=500, patience=30)
    assert (result.verdict, result.unconfirmed) == ("pass", [])


def test_a_call_that_is_slow_only_in_a_large_case_gets_longer(search):
    class Tree(SpecTree):
        is_deep = False

        def remove(self, prompt):
            time.sleep(0.6 * self.is_deep)
            super().remove(prompt)

        def attach(self, root, prompt):
            self.is_deep = len(prompt.tokens) > 1000
            super().attach(root, prompt)

    result = search(Target(tree=Tree), only="scale cases", patience=0.3)
    assert (result.findings, result.unconfirmed) == ([], [])


def test_the_budget_is_spent_after_a_death(search):
    result = search(at_call(10, lambda: os._exit(1)), ops=1500)
    assert (result.verdict, result.ops >= 1500) == ("fail", True)


def test_a_thread_that_raises_is_a_finding(search):
    def fail_in_a_thread(prompt):
        thread = threading.Thread(target=[].pop)
        thread.start()
        thread.join()

    (finding,) = search(tree_that(fail_in_a_thread), ops=500).findings
    assert finding.breach.message.startswith("a thread of the target raised IndexError")


def test_a_wait_for_a_thread_of_the_parent_is_a_usage_error(search):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with pytest.raises(UsageError, match="Start threads and pools in the constructor"):
            search(tree_that(lambda prompt: pool.submit(int).result()), ops=200, patience=0.3)


def check(prompt):
    if prompt.scope.salt:
        raise AssertionError(1)
    raise AssertionError(2)


def test_two_assertions_in_one_function_are_two_findings(search):
    findings = search(tree_that(check), ops=1000).findings
    assert sorted(finding.breach.cause for finding in findings) == [
        "test_check.py, check: raise AssertionError(1)",
        "test_check.py, check: raise AssertionError(2)",
    ]
    assert "the adapter's own line" in findings[0].breach.message


def test_a_new_bug_does_not_shrink_into_a_listed_cause(search, tmp_path):
    findings = search(tree_that(check), ops=1000).findings
    (simpler,) = (each for each in findings if each.breach.cause.endswith("(2)"))
    (other,) = search(tree_that(check), ops=1000, baseline=baseline_of(simpler, tmp_path)).findings
    assert other.breach.cause.endswith("(1)")


@pytest.mark.long
def test_a_listed_cause_hides_no_other_with_its_signature(search, tmp_path):
    class TwoBugs(BUGS["tier-key-drops-scope"].factory, BUGS["lora-ignored"].factory):
        pass

    rules = replace(RULES, scope_fields=("lora",))  # So that both bugs have one signature.
    in_tier = Target(cache=BUGS["tier-key-drops-scope"].factory, rules=rules)
    (listed,) = search(in_tier, ops=200_000, fail_fast=True).findings
    assert listed.breach.cause.endswith("needs a host tier")
    baseline = baseline_of(listed, tmp_path)
    alone = search(in_tier, seed=2, baseline=baseline, ops=2500)
    assert [each for each in alone.findings if each.breach.kind() == listed.breach.kind()] == []
    both = search(Target(cache=TwoBugs, rules=rules), baseline=baseline, ops=2500)
    assert listed.breach.kind() in [finding.breach.kind() for finding in both.findings]


def test_one_bug_has_one_cause_under_any_seed(search):
    runs = [search("planted:publish-unwritten", seed=seed, ops=1000) for seed in range(3)]
    findings = [finding for run in runs for finding in run.findings]
    causes = {each.breach.cause for each in findings if each.breach.signature == "never written"}
    assert causes == {"a reused slot never held this KV; needs nothing special"}


def test_a_step_summary_keeps_within_a_mebibyte():
    summary = step_summary(Result("spec", 1, doubts=["é" * 2**20]))
    assert 2**20 - 4 < len(summary.encode()) <= 2**20
    assert summary.startswith("### kvproof: inconclusive")
