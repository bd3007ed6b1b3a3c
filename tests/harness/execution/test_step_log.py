"""A step's tables in words."""

import pytest

from kvproof import NO_SLOT, Config, Group, Work
from kvproof.harness.execution.effects import Compute
from kvproof.harness.execution.step_log import StepLog


def words_for(slots, group, *, is_one_pool=True):
    log = StepLog(Config(2, 8, (group,)), is_one_pool=is_one_pool)
    log.add(Compute(1, [Work("A", 4, 1, [slots])]))
    log.end_op()
    ((line,),) = log.details()
    return line.removeprefix("step 1: A computes 4 to 5, in ")


@pytest.mark.parametrize(
    ("slots", "words"),
    [([6, 7, 6, 7, 2], "blocks [3 3 1]"), ([*4 * [NO_SLOT], 2], "blocks [- - 1]")],
)
def test_a_table_has_an_entry_for_each_block(slots, words):
    assert words_for(slots, Group()) == words


def test_states_are_told_by_their_blocks_where_groups_share_a_pool():
    slots = [*3 * [NO_SLOT], 4, 6]
    assert words_for(slots, Group("state")) == "state blocks [3] after 2"
    assert words_for(slots, Group("state"), is_one_pool=False) == "state slots [6] after 4"
