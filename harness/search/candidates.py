"""The smaller cases that the shrinker tries. Each pass yields them lazily, the boldest first."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise

from msgspec.structs import fields
from msgspec.structs import replace as replace_in_op

from kvproof.harness.cases.case import Case
from kvproof.harness.cases.ops import Admit, Op, Repeat, Schedule
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.cases.smaller import (
    PromptChange,
    halvings,
    prompt_changes,
    reblocked,
    smaller_sizes,
)
from kvproof.harness.search.names import request_names
from kvproof.reference.vocabulary import Config, Group

Pass = Callable[[Case], Iterator[Case]]

_FIELDS_THAT_NAME_REQUESTS = ("request", "child")
_OPS_IN_A_LONG_CASE = 16
_OPTIONS_OF_A_RICH_CONFIG = 8
_SIZES_COUNTED_MAX = 8
_BLOCKS_OF_A_FILLER_MAX = 4


def without_runs(case: Case) -> Iterator[Case]:
    """Yield the case without each half of its ops, then without each quarter, and so on."""
    for length in halvings(len(case.ops)):
        for start in range(0, len(case.ops), length):
            yield _with_ops(case, case.ops[:start] + case.ops[start + length :])


def without_kinds(case: Case) -> Iterator[Case]:
    """Yield a long case without all the ops of one kind."""
    if len(case.ops) >= _OPS_IN_A_LONG_CASE:
        for kind in dict.fromkeys(map(type, case.ops)):
            yield _with_ops(case, (op for op in case.ops if type(op) is not kind))


def without_requests(case: Case) -> Iterator[Case]:
    """Yield the case without half of its requests, then without fewer, and at last without one."""
    owners = list(_owners(case))
    names = list(dict.fromkeys(owners))
    for length in (*halvings(len(names)), 1):
        for start in range(0, len(names), length):
            gone = set(names[start : start + length])
            pairs = zip(case.ops, owners, strict=True)
            yield _with_ops(case, (op for op, owner in pairs if owner not in gone))


def without_options(case: Case) -> Iterator[Case]:
    """Yield a case of many options without half of them, then without each quarter, and so on."""
    options = list(case.config.options.items())
    if len(options) < _OPTIONS_OF_A_RICH_CONFIG:
        return
    for length in halvings(len(options)):
        for start in range(0, len(options), length):
            kept = dict(options[:start] + options[start + length :])
            yield replace(case, config=replace(case.config, options=kept))


def without_one_op(case: Case) -> Iterator[Case]:
    """Yield the case without its first op, then without its second, and so on."""
    for at in range(len(case.ops)):
        yield _with_ops(case, case.ops[:at] + case.ops[at + 1 :])


def with_merged_steps(case: Case) -> Iterator[Case]:
    """Yield the case with two runs of steps in a row made one."""
    for at, (first, second) in enumerate(pairwise(case.ops)):
        if isinstance(first, Schedule) and isinstance(second, Schedule):
            both = replace_in_op(second, steps=first.steps + second.steps)
            yield _with_ops(case, (*case.ops[:at], both, *case.ops[at + 2 :]))


def with_smaller_config(case: Case) -> Iterator[Case]:
    """Yield the same ops under simpler configs."""
    for config in _smaller_configs(case.config):
        yield replace(case, config=config)


def with_smaller_pool_and_fewer_requests(case: Case) -> Iterator[Case]:
    """Requests that only fill the pool can go only together with the blocks that they fill."""
    pool = case.config.num_blocks
    for fewer in without_requests(case):
        for blocks in range(max(pool - _BLOCKS_OF_A_FILLER_MAX, 1), pool):
            yield replace(fewer, config=replace(case.config, num_blocks=blocks))


def with_all_sizes_halved(case: Case) -> Iterator[Case]:
    """What must fill a pool can lose its blocks only together with every pool."""
    config = case.config
    groups = (
        replace(group, num_blocks=_half(group.num_blocks)) if group.num_blocks else group
        for group in config.groups
    )
    halved = replace(
        config,
        groups=tuple(groups),
        num_blocks=_half(config.num_blocks),
        host_blocks=_half(config.host_blocks),
        disk_blocks=_half(config.disk_blocks),
    )
    ops = (
        replace_in_op(op, times=_half(op.times)) if isinstance(op, Repeat) else op
        for op in case.ops
    )
    yield _with_prompts_changed(Case(case.contract, halved, tuple(ops)), _first_half)


def with_smaller_prompts(case: Case) -> Iterator[Case]:
    """Prompts that share a prefix must change together, or they stop sharing it."""
    prompts = [op.prompt for op in case.ops if hasattr(op, "prompt")]
    for change in prompt_changes(prompts, case.config.block_size):
        yield _with_prompts_changed(case, change)


def with_smaller_blocks(case: Case) -> Iterator[Case]:
    """Yield the case at smaller block sizes, with as many blocks in each prompt."""
    old_size = case.config.block_size
    for new_size in _smaller_block_sizes(old_size):
        resized = replace(case, config=replace(case.config, block_size=new_size))
        change = partial(reblocked, old_size=old_size, new_size=new_size)
        yield _with_prompts_changed(resized, change)


def with_plainer_ops(case: Case) -> Iterator[Case]:
    """Yield a long case with plain names, and with one optional field left out of every op."""
    if len(case.ops) < _OPS_IN_A_LONG_CASE:
        return
    yield renamed(case)
    for kind in dict.fromkeys(map(type, case.ops)):
        for field in fields(kind):
            if not field.required:
                default = {field.name: field.default}
                ops = (replace_in_op(op, **default) if type(op) is kind else op for op in case.ops)
                yield _with_ops(case, ops)


def with_one_smaller_op(case: Case) -> Iterator[Case]:
    """Yield the case with one field of one op made simpler."""
    for at, op in enumerate(case.ops):
        for smaller in op.smaller(case.config.block_size):
            yield _with_ops(case, (*case.ops[:at], smaller, *case.ops[at + 1 :]))


DELETIONS: tuple[Pass, ...] = (without_kinds, without_runs, without_requests, without_one_op)
PASSES: tuple[Pass, ...] = (
    without_options,
    without_kinds,
    without_runs,
    without_requests,
    with_plainer_ops,
    without_one_op,
    with_merged_steps,
    with_all_sizes_halved,
    with_smaller_config,
    with_smaller_prompts,
    with_smaller_blocks,
    with_one_smaller_op,
    with_smaller_pool_and_fewer_requests,
)


def renamed(case: Case) -> Case:
    """Name the requests A, B, C and so on, in the order in which they appear."""
    unused_names = request_names()
    new_names: dict[str, str] = {}
    ops = []
    for op in case.ops:
        changes = {}
        for field in _FIELDS_THAT_NAME_REQUESTS:
            if hasattr(op, field):
                old_name = getattr(op, field)
                if old_name not in new_names:
                    new_names[old_name] = next(unused_names)
                changes[field] = new_names[old_name]
        ops.append(replace_in_op(op, **changes))
    return _with_ops(case, ops)


def _owners(case: Case) -> Iterator[Hashable]:
    """Yield the request of each op. A name that is admitted again is another request."""
    admissions: Counter[Hashable] = Counter()
    for op in case.ops:
        name = getattr(op, "child", op.subject())
        admissions[name] += isinstance(op, Admit)
        yield name, admissions[name]


def _half(size: int) -> int:
    return math.ceil(size / 2)


def _first_half(prompt: PromptData) -> PromptData:
    return prompt.spliced(_half(len(prompt.tokens)), len(prompt.tokens))


def _with_ops(case: Case, ops: Iterable[Op]) -> Case:
    return Case(case.contract, case.config, tuple(ops))


def _with_prompts_changed(case: Case, change: PromptChange) -> Case:
    def changed(op: Op) -> Op:
        return replace_in_op(op, prompt=change(op.prompt)) if hasattr(op, "prompt") else op

    return _with_ops(case, map(changed, case.ops))


def _smaller_configs(config: Config) -> Iterator[Config]:
    for groups in _simpler_groups(config.groups):
        yield replace(config, groups=groups)
    for blocks in (0, *smaller_sizes(config.host_blocks)):
        yield replace(config, host_blocks=blocks)
    for blocks in (0, *smaller_sizes(config.disk_blocks)):
        yield replace(config, disk_blocks=blocks)
    yield replace(config, partial_reuse=False)
    yield replace(config, events=False)
    for dropped in config.options:
        options = {name: value for name, value in config.options.items() if name != dropped}
        yield replace(config, options=options)
    for blocks in smaller_sizes(config.num_blocks):
        yield replace(config, num_blocks=blocks)
    for size in _smaller_block_sizes(config.block_size):
        yield replace(config, block_size=size)


def _smaller_block_sizes(size: int) -> list[int]:
    powers_of_two = (2**exponent for exponent in range(size.bit_length()))
    return sorted(each for each in {*range(1, _SIZES_COUNTED_MAX), *powers_of_two} if each < size)


def _simpler_groups(groups: tuple[Group, ...]) -> Iterator[tuple[Group, ...]]:
    for at, group in enumerate(groups):
        before, after = groups[:at], groups[at + 1 :]
        yield (*before, *after) if len(groups) > 1 else (Group("full"),)
        for sinks in (0, *smaller_sizes(group.sinks)):
            yield (*before, replace(group, sinks=sinks), *after)
        yield (*before, replace(group, num_blocks=None), *after)
        for window in smaller_sizes(group.window):
            if window > 1:
                yield (*before, replace(group, window=window), *after)
