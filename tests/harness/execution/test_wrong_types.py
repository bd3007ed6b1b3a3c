"""A wrong type or signature is the adapter's mistake under every contract, and no finding."""

import json
from dataclasses import replace

import numpy as np
import pytest

from kvproof import Rules, Target
from kvproof.reference.cache import SpecCache
from kvproof.reference.target import UsageError
from kvproof.reference.tree import SpecTree
from kvproof.targets.plain.scheduler import PlainScheduler

BASES = {"tree": SpecTree, "cache": SpecCache, "scheduler": PlainScheduler}


def target_with(contract, **methods):
    return Target(**{contract: type("Adapter", (BASES[contract],), methods)})


async def asynchronous(self, request):
    pass


def generator(self, request):
    yield


def forgets_to_return(name):
    def method(self, *arguments):
        getattr(PlainScheduler, name)(self, *arguments)

    return {name: method}


def plans_with(change):
    return {"schedule": lambda self: change(PlainScheduler.schedule(self))}


def works_with(change):
    return plans_with(lambda plan: replace(plan, work=[change(work) for work in plan.work]))


@pytest.mark.parametrize(
    ("contract", "methods", "fix"),
    [
        ("tree", {"match": lambda self, prompt: 0}, "def match(self, prompt, partial)"),
        ("tree", {"match": lambda self, prompt, partial: None}, "the adapter's match gave None"),
        ("tree", {"snapshot": lambda self: []}, "snapshot must return a dict"),
        ("cache", {"commit": asynchronous}, "commit is async"),
        ("cache", {"release": generator}, "release is a generator"),
        ("cache", {"counters": lambda self: {"a": 3}}, "kvproof.Counters(...)"),
        ("scheduler", {"abort": lambda self: None}, "def abort(self, request)"),
        ("scheduler", forgets_to_return("submit"), "submit gave None"),
        ("scheduler", forgets_to_return("clear"), "clear gave None"),
        ("scheduler", forgets_to_return("schedule"), "must return a kvproof.Plan"),
        ("scheduler", plans_with(lambda plan: replace(plan, work=iter(plan.work))), "list of Work"),
        ("scheduler", works_with(lambda work: replace(work, tokens=None)), "tokens=..."),
        ("scheduler", works_with(lambda work: replace(work, slots=work.slots[0])), "each group"),
    ],
)
def test_it_is_a_usage_error_that_names_the_fix(search, contract, methods, fix):
    with pytest.raises(UsageError) as raised:
        search(target_with(contract, **methods), ops=500)
    assert fix in str(raised.value)


@pytest.mark.parametrize("limit", [lambda config: -1, 2.5, "8", lambda config: None, lambda: 8])
def test_a_limit_is_a_whole_number_or_a_function_that_gives_one(search, limit):
    with pytest.raises(UsageError, match=r"Rules\.token_budget .* a function from a Config"):
        search(Target(scheduler=PlainScheduler, rules=Rules(token_budget=limit)), ops=100)


def test_numpy_integers_are_counts_like_any_other(search):
    target = target_with("cache", statistics=lambda self: {"own": np.int64(1)})
    assert json.loads(json.dumps(search(target, ops=100).reached))["own"] > 0
