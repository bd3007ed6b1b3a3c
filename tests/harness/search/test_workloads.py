"""Each of a scheduler's workloads brings about what it is there for."""

import random
from collections import Counter

import pytest

from kvproof import Config, Group
from kvproof.harness.cases.case import Case
from kvproof.harness.execution.adapter_check import self_check
from kvproof.harness.execution.executor import Executor
from kvproof.harness.search import returning_workloads as returning
from kvproof.harness.search.effort import Meter
from kvproof.harness.search.scheduler_moves import SchedulerMoves
from kvproof.harness.search.scheduler_workloads import disturbances
from kvproof.harness.search.swarm import play
from kvproof.harness.search.workloads import mixed
from kvproof.testing import load_target

SMALL = Config(block_size=2, num_blocks=8)
TIERED = Config(block_size=2, num_blocks=8, host_blocks=8)
FEW_STATES = Config(2, 36, groups=(Group("full"), Group("state", num_blocks=6)))


def reached_per_op(workload, config):
    executor, choose = Executor(load_target("plain")), random.Random(1).randrange
    profile, start = self_check(executor), Case("scheduler", config, ())
    reached, executed = Counter(), 0
    for _ in range(60):
        menu = SchedulerMoves.draw_menu(choose, profile, "scheduler", config)
        outcome = play(choose, executor, profile, start, menu, workload, Meter("scheduler", config))
        assert outcome.breach is None
        reached.update(outcome.reached)
        executed += outcome.executed
    return Counter({name: count / executed for name, count in reached.items()})


@pytest.mark.parametrize(
    ("workload", "config", "feature"),
    [
        (returning.loners, SMALL, "owed_hits"),
        (returning.reloads, TIERED, "host_hit_blocks"),
        (returning.turnover, FEW_STATES, "owed_hits_when_full"),
        (disturbances, SMALL, "preemptions"),
    ],
)
def test_a_workload_reaches_its_feature_more_often_than_any_ops_do(workload, config, feature):
    by_chance = reached_per_op(mixed, config)[feature]
    assert reached_per_op(workload, config)[feature] > 1.25 * by_chance
