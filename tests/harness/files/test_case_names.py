"""A case's file name depends on what the case means, and on nothing else."""

from dataclasses import dataclass, field, replace

from kvproof import Config, Group
from kvproof.harness.cases import ops
from kvproof.harness.cases.case import Case
from kvproof.harness.cases.prompts import MediaData, PromptData, ScopeData
from kvproof.harness.files.case_name import case_name

PROMPT = PromptData((1, 2))
CONFIG = Config(2, 4)


def name(*listed, config=CONFIG, contract="cache", target="spec"):
    return case_name(target, "right-kv", Case(contract, config, listed))


def test_a_name_is_the_same_in_every_release():
    given = name(ops.Admit("A", PROMPT), target="tests/my cache.py:target")
    assert given == "my-cache-py-target-right-kv-0f7fff4fed.json"


def test_a_new_optional_field_renames_nothing():
    class LaterAdmit(ops.Admit, frozen=True, tag="admit"):
        deadline: int = 0

    @dataclass(frozen=True)
    class LaterGroup(Group):
        stride: int = 1

    @dataclass(frozen=True)
    class LaterConfig(Config):
        streams: list[str] = field(default_factory=list)

    before = name(ops.Admit("A", PROMPT), config=Config(2, 4, (Group("state"),)))
    later = LaterConfig(2, 4, (LaterGroup("state"),))
    assert name(LaterAdmit("A", PROMPT), config=later) == before
    assert name(LaterAdmit("A", PROMPT, deadline=1), config=later) != before


def test_a_default_that_is_spelled_out_renames_nothing():
    spelled_out = ops.Submit("A", PromptData((1, 2), ScopeData(lora=None)), output=(1,))
    assert name(spelled_out, config=Config(2, 4, (Group("full"),))) == name(ops.Submit("A", PROMPT))


def test_the_order_of_options_renames_nothing():
    one, other = {"a": 1, "b": 2}, {"b": 2, "a": 1}
    assert name(config=Config(2, 4, options=one)) == name(config=Config(2, 4, options=other))


def test_different_cases_get_different_names():
    prompts = [
        PROMPT,
        PromptData((2, 1)),
        PromptData((1, 2), ScopeData(lora="")),
        PromptData((1, 2), ScopeData(salt="")),
        PromptData((1, 2), ScopeData(salt="\ud800")),
        PromptData((1, 2), extra_ids=(0, 1)),
        PromptData((1, 2), media=(MediaData("x", 0, 1),)),
        PromptData((1, 2), media=(MediaData("x", 1, 1),)),
    ]
    changes = [
        {"num_blocks": 5},
        {"host_blocks": 1},
        {"disk_blocks": 1},
        {"groups": (Group(), Group())},
        {"groups": (Group("window", 2),)},
        {"options": {"a": 1}},
        {"options": {"a": "1"}},
        {"options": {"a": True}},
        {"options": {"a": False}},
    ]
    names = [
        name(),
        name(contract="tree"),
        name(target="one/spec"),
        name(ops.Release("A")),
        name(ops.Preempt("A")),
        name(ops.Step(), ops.Clear()),
        name(ops.Clear(), ops.Step()),
        *(name(ops.Admit("A", prompt)) for prompt in prompts),
        *(name(config=replace(CONFIG, **change)) for change in changes),
    ]
    assert len(set(names)) == len(names)
