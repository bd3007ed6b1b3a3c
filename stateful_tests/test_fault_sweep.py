"""Every passing of every fault point fails in turn, once and for good."""

import pytest

from kvproof import Config, Group
from kvproof.harness.cases import ops
from kvproof.harness.cases.case import Case
from kvproof.harness.execution.executor import Executor
from kvproof.harness.search.fault_sweep import sweep
from kvproof.testing import load_target

BUILTIN = load_target("builtin")


def served(*tokens):
    return ops.Admit("A", ops.PromptData(tokens)), ops.Release("A")


OPS = (
    *served(1, 1, 1, 1, 1),
    *served(1, 1, 1, 2, 2),
    *(op for token in range(2, 7) for op in served(*[token] * 6)),
    ops.Admit("B", ops.PromptData((4, 4, 4, 4, 4, 4, 1)), budget=3),
    ops.Extend("B", (1, 2)),
    ops.Fork("B", "C"),
    ops.Suspend("B"),
    ops.Speculate("C", 1, (2, 2), accepted=1),
    ops.Preempt("C"),
    ops.Release("C"),
    ops.Resume("B"),
    ops.Extend("B", (1,), batched=True),
    ops.Launch(),
    ops.Extend("B", (2,), batched=True),
    ops.Launch(),
    ops.Extend("B", (3,), batched=True),
    ops.Commit(),
)


@pytest.mark.parametrize("point", BUILTIN.rules.fault_points)
@pytest.mark.parametrize(
    "groups",
    [(Group(),), (Group(), Group("window", 3, sinks=1), Group("state"))],
    ids=["full", "hybrid"],
)
def test_every_property_holds_and_clear_and_shutdown_return(groups, point):
    config = Config(2, 7, groups, host_blocks=3, disk_blocks=8, partial_reuse=True, events=True)
    outcomes = list(sweep(Executor(BUILTIN), Case("cache", config, OPS), [point]))
    assert [outcome.breach for outcome in outcomes if outcome.breach] == []
    fired = [outcome.case.ops[0] for outcome in outcomes if outcome.reached[f"fault:{point}"]]
    assert {fault.lasting for fault in fired} == {False, True}
    assert max(fault.after for fault in fired) > 3
