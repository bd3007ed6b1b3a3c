"""Determinism, scale-out, the exhaustive driver, and what makes a run inconclusive."""

import subprocess
import sys
from collections import deque
from itertools import combinations, islice

import pytest

from kvproof import Rules, Target
from kvproof.harness.cases.ops import AddRoot, Clear
from kvproof.harness.execution.adapter_check import self_check
from kvproof.harness.execution.executor import Executor
from kvproof.harness.search import swarm
from kvproof.harness.search.searcher import Search, Searcher
from kvproof.reference.tree import SpecTree
from kvproof.targets.plain.cache import PlainCache
from kvproof.targets.plain.scheduler import PlainScheduler
from kvproof.targets.plain.tree import PlainTree
from kvproof.testing import load_target

DIGEST_OF_OPS = """
import hashlib, itertools
from kvproof.harness.search.swarm import swarm
from kvproof.harness.execution.executor import Executor
from kvproof.harness.execution.adapter_check import self_check
from kvproof.testing import load_target

executor = Executor(load_target("plain"))
outcomes = itertools.islice(swarm(executor, self_check(executor), "7"), 150)
print(hashlib.sha256(repr([(each.case, each.notes) for each in outcomes]).encode()).hexdigest())
"""


def test_a_seed_gives_the_same_ops_under_any_hash_seed(monkeypatch):
    digests = []
    for hash_seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", hash_seed)
        digests.append(subprocess.check_output([sys.executable, "-c", DIGEST_OF_OPS]))
    assert digests[0] == digests[1] != b""


@pytest.mark.parametrize("target", ["planted:stale-index", "planted:clear-hang"])
def test_a_seed_and_an_op_budget_give_the_same_findings(cli, target):
    def summary(hash_seed):
        arguments = ("check", target, "--seed", 7, "--ops", 2000, "--patience", 0.5, "--json")
        value = cli(*arguments, env={"PYTHONHASHSEED": hash_seed}).value
        return [finding["case"] for finding in value["findings"]], value["ops"], value["reached"]

    first = summary("1")
    assert first[0]
    assert first == summary("2")


SAYS_A_HASH = """
from dataclasses import replace
from kvproof.testing import load_target

target = replace(load_target("spec"), notices=[str(hash("A"))])
"""


def test_a_target_s_sets_keep_their_order_from_run_to_run(cli, tmp_path, monkeypatch):
    def hash_seen(**env):
        return cli("check", "mine.py:target", "--ops", 1, "--json", env=env).value["notices"]

    (tmp_path / "mine.py").write_text(SAYS_A_HASH)
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    assert hash_seen() == hash_seen(PYTHONHASHSEED="0") != hash_seen(PYTHONHASHSEED="1")


CALLS_THE_COMMAND_LINE = """
import runpy, sys

print("it starts", flush=True)
sys.argv = ["kvproof", "targets", "spec"]
runpy.run_module("kvproof", run_name="__main__")
"""


def test_a_program_that_calls_the_command_line_is_not_started_again(monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    printed = subprocess.check_output([sys.executable, "-c", CALLS_THE_COMMAND_LINE], text=True)
    assert printed.count("it starts") == 1


def test_no_two_workers_share_a_seed():
    seeds = [
        Searcher(Target(), Search(seed, shard=(shard, 12)), job, restarts).seed
        for seed in (1, 11)
        for shard in (1, 11)
        for job in (1, 11)
        for restarts in (1, 11)
    ]
    assert len(set(seeds)) == len(seeds)


def test_shards_search_different_cases(search):
    one, other = (search("spec", ops=1000, shard=(shard, 2)).reached for shard in (1, 2))
    assert one != other


def test_a_bug_that_every_job_finds_is_reported_once(search):
    result = search("planted:walk-stops-early", ops=1500, jobs=3)
    assert len(result.findings) == 1
    assert result.ops >= 1500


@pytest.mark.soak
def test_builtin_reaches_every_feature_every_fault_point_and_every_pair(search):
    # The rarest pairs meet about once in 60,000 ops.
    result = search("builtin", ops=240_000, contract="cache")
    features = sorted(self_check(Executor(load_target("builtin"))).features())
    unmet = [
        pair for pair in combinations(features, 2) if f"pair:{'+'.join(pair)}" not in result.reached
    ]
    assert (result.verdict, result.findings, result.doubts) == ("pass", [], [])
    assert unmet == [("partial_hits", "state_hits")]  # No state is kept from the middle of a block.


@pytest.mark.parametrize("seed", "123")
def test_every_fault_point_that_cases_pass_fires_early(seed):
    points = tuple(f"point {number}" for number in range(20))

    class PassesEveryPoint(PlainCache):
        def set_failpoint(self, failpoint):
            self.failpoint = failpoint

        def admit(self, *arguments):
            for point in points:
                self.failpoint(point)
            return super().admit(*arguments)

    executor = Executor(Target(cache=PassesEveryPoint, rules=Rules(fault_points=points)))
    outcomes = islice(swarm.swarm(executor, self_check(executor), seed), 80)
    reached = {name for outcome in outcomes for name in +outcome.reached}
    assert {f"fault:{point}" for point in points} <= reached


def test_a_search_that_reaches_too_little_is_inconclusive(search):
    result = search("spec", ops=5)
    assert result.verdict == "inconclusive"
    assert "never reached" in result.doubts[0]


def test_a_cache_that_never_reuses_does_not_pass(search):
    class Forgetful(PlainCache):
        def commit(self, request):
            pass

    assert search(Target(cache=Forgetful), ops=2000).verdict == "fail"


def test_a_key_that_truncates_token_ids_is_found(search):
    class NarrowKeys(PlainTree):
        def block_key(self, content):
            return tuple(token % 2**16 for token in content)

    class Narrow(PlainCache):
        tree_type = NarrowKeys

    (finding,) = search(Target(cache=Narrow), fail_fast=True).findings
    assert finding.breach.kind() in [
        (name, "differs in tokens") for name in ("right-kv", "sole-writer")
    ]


@pytest.mark.soak
def test_a_long_search_outlasts_a_count_of_16_bits(monkeypatch):
    class ArrivalsWrap(PlainScheduler):
        arrivals = 0

        def queue(self, job):
            job.rank, self.arrivals = self.arrivals % 2**16, self.arrivals + 1
            self.waiting = deque(sorted([*self.waiting, job], key=lambda each: each.rank))

    monkeypatch.setattr(swarm, "_EFFORT_BEFORE_A_MARATHON", 0)
    executor = Executor(Target(scheduler=ArrivalsWrap, rules=Rules(overtakes_max=0)))
    _, marathon = islice(swarm.swarm(executor, self_check(executor), "1"), 2)
    assert marathon.breach.signature == "a request is overtaken"
    assert len(marathon.case.ops) > 2**16


@pytest.mark.parametrize(("contract", "depth", "states"), [("tree", 2, 3847), ("cache", 2, 2201)])
def test_exhaustive_state_counts(search, contract, depth, states):
    result = search("builtin", driver="exhaustive", contract=contract, depth=depth)
    (bounds,) = result.bounds
    assert (result.verdict, bounds.complete, bounds.states) == ("pass", True, states)


def test_exhaustive_finds_the_clear_hang_at_depth_two_and_not_before(search):
    assert search("planted:clear-hang", driver="exhaustive", depth=1).verdict == "pass"
    (finding,) = search(
        "planted:clear-hang", driver="exhaustive", depth=2, fail_fast=True, patience=0.5
    ).findings
    assert finding.case.ops == (AddRoot(), Clear())


def test_exhaustive_does_not_merge_states_that_the_target_can_tell_apart(search):
    class DeadAfterClear(SpecTree):
        is_dead = False

        def clear(self):
            super().clear()
            self.is_dead = True

        def attach(self, root, prompt):
            assert not self.is_dead or prompt.tokens != [2]
            super().attach(root, prompt)

    (finding,) = search(Target(tree=DeadAfterClear), driver="exhaustive", depth=2).findings
    assert len(finding.case.ops) == 2


def test_exhaustive_cut_short_is_inconclusive(cli):
    done = cli("check", "spec", "--driver", "exhaustive", "--depth", 6, "--ops", 500)
    assert done.returncode == 3
    assert "cut short" in done.stdout
