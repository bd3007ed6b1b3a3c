"""Caches with drawn options. Each instance logs its options, as a file's name in `built/`."""

import json
from dataclasses import replace
from pathlib import Path

from kvproof import Target
from kvproof.reference.cache import SpecCache
from kvproof.reference.tree import SpecTree
from kvproof.targets import plain, spec
from kvproof.targets.plain.cache import PlainCache
from kvproof.targets.planted import BUGS

OPTIONS = {"budget": (64, 64, 4), "policy": ("fcfs", "priority"), "async": (False, True)}
OPTION_MEANINGS = {"budget": "Tokens in one step."}


def logged(factory):
    def build(config):
        # A worker may be killed at any moment. That can cut a line short, but not a name.
        Path("built").mkdir(exist_ok=True)
        Path("built", json.dumps(dict(config.options))).touch()
        return factory(config)

    return build


def ignores_lora_if_async(config):
    return (BUGS["lora-ignored"].factory if config.options["async"] else PlainCache)(config)


good = Target(
    cache=logged(SpecCache), tree=logged(SpecTree), rules=replace(spec.RULES, options=OPTIONS)
)
buggy = Target(
    cache=logged(ignores_lora_if_async),
    rules=replace(plain.RULES, scope_fields=("lora",), options=OPTIONS),
)
demanding = replace(good, rules=replace(good.rules, must_reach=("overlapped_steps",)))
