"""Each op is defined once in each layer, and no layer lacks one."""

import pytest

from kvproof.harness.cases import ops
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.execution.executor import RUNS
from kvproof.harness.search.swarm import MOVES
from kvproof.reference.contracts import CAPABILITIES, LOOP_CAPABILITIES


def test_every_op_can_be_stored_and_run():
    assert set(ops.BaseOp.__subclasses__()) == set(ops.KINDS)
    assert {kind for run in RUNS.values() for kind in run.actions} == set(ops.KINDS)
    assert {kind.capability for kind in ops.KINDS} <= {None, *CAPABILITIES, *LOOP_CAPABILITIES}


@pytest.mark.parametrize("contract", RUNS)
def test_every_op_of_a_contract_is_drawn_except_that_of_the_scale_cases(contract):
    assert set(MOVES[contract].table) == set(RUNS[contract].actions) - {ops.Repeat}


@pytest.mark.parametrize(
    ("op", "smaller"),
    [
        (ops.Step(), []),
        (ops.Clear(new_weights=True), [ops.Clear()]),
        (ops.Fault("copy", after=4), [ops.Fault("copy", after) for after in (0, 2, 3)]),
        (ops.Extend("A", (2, 1)), [ops.Extend("A", tokens) for tokens in [(1,), (2,), (1, 1)]]),
        (ops.Speculate("A", 9, (1,)), [ops.Speculate("A", 1, (1,))]),
        (ops.Repeat("deep", 100, (2,)), [ops.Repeat("deep", 50, (2,))]),
        (ops.Attach(PromptData((1,), priority=2)), [ops.Attach(PromptData((1,)))]),
    ],
)
def test_an_op_shrinks_one_field_at_a_time(op, smaller):
    assert list(op.smaller(block_size=1)) == smaller


@pytest.mark.parametrize(
    ("op", "words"),
    [
        (ops.Step(), "step"),
        (ops.Release("A"), "release A"),
        (ops.Extend("A", (1,), 2), "extend A by [1], 2 tokens a step, and step"),
        (ops.Admit("A", PromptData((1,)), batched=True), "admit A: [1], leaving the step open"),
        (ops.Schedule(2, in_flight=True), "run 2 steps, the last still in flight"),
        (ops.Repeat("wide", 1200, (1,)), "build 1,200 branches that end in [1]"),
    ],
)
def test_an_op_says_itself_in_words(op, words):
    assert op.describe() == words
