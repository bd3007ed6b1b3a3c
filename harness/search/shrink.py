"""Shrink a failing case: delete ops, then make the config and the arguments smaller."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from msgspec.structs import replace as replace_in_op

from kvproof.harness.cases.case import Case, Outcome
from kvproof.harness.cases.ops import Op
from kvproof.harness.cases.smaller import PromptChange, prompt_changes, reblocked, smaller_numbers
from kvproof.harness.search.moves import request_names
from kvproof.reference.vocabulary import Config, Group

Attempt = Callable[[Case], Outcome | None]
"""Runs a case, and returns its outcome if it still fails in the wanted way."""

_FIELDS_THAT_NAME_REQUESTS = ("request", "child")


def shrink(outcome: Outcome, attempt: Attempt, *, only_deletes: bool = False) -> Iterator[Outcome]:
    """Yield ever smaller failures. No single op can be removed from the last.

    No candidate is larger than its case, and none is tried twice, so this ends.
    """
    passes = [_without_ops] if only_deletes else [_without_ops, _smaller_everywhere, _smaller_ops]
    tried = {repr(outcome.case)}
    has_improved = True
    while has_improved:
        has_improved = False
        for candidates_of in passes:
            place = 0
            # After a success, go on from the same place among the new case's candidates.
            while found := _first_failure(list(candidates_of(outcome.case)), place, attempt, tried):
                place, outcome = found
                has_improved = True
                yield outcome
    if renamed := attempt(_renamed(outcome.case)):
        yield renamed


def smallest(outcome: Outcome, attempt: Attempt, *, only_deletes: bool = False) -> Outcome:
    """Return the last that `shrink` yields, or the outcome itself if nothing is smaller."""
    best = outcome
    for smaller in shrink(outcome, attempt, only_deletes=only_deletes):
        best = smaller
    return best


def without_one_op(case: Case) -> Iterator[Case]:
    """Yield the case without its first op, then without its second, and so on."""
    return _without_runs(case, length=1)


def _first_failure(
    candidates: list[Case], start: int, attempt: Attempt, tried: set[str]
) -> tuple[int, Outcome] | None:
    for index in range(start, len(candidates)):
        key = repr(candidates[index])
        if key not in tried:
            tried.add(key)
            if outcome := attempt(candidates[index]):
                return index, outcome
    return None


def _with_ops(case: Case, ops: Iterable[Op]) -> Case:
    return Case(case.contract, case.config, tuple(ops))


def _without_runs(case: Case, length: int) -> Iterator[Case]:
    for start in range(0, len(case.ops), length):
        yield _with_ops(case, case.ops[:start] + case.ops[start + length :])


def _without_ops(case: Case) -> Iterator[Case]:
    length = len(case.ops) // 2
    while length > 1:
        yield from _without_runs(case, length)
        length //= 2
    for request in dict.fromkeys(op.subject() for op in case.ops):
        yield _with_ops(case, (op for op in case.ops if op.subject() != request))
    yield from without_one_op(case)


def _smaller_everywhere(case: Case) -> Iterator[Case]:
    """Prompts that share a prefix must change together, or they stop sharing it."""
    for config in _smaller_configs(case.config):
        yield replace(case, config=config)
    prompts = [op.prompt for op in case.ops if hasattr(op, "prompt")]
    old_size = case.config.block_size
    for change in prompt_changes(prompts, old_size):
        yield _with_prompts_changed(case, change)
    for new_size in range(1, old_size):
        resized = replace(case, config=replace(case.config, block_size=new_size))
        change = partial(reblocked, old_size=old_size, new_size=new_size)
        yield _with_prompts_changed(resized, change)


def _with_prompts_changed(case: Case, change: PromptChange) -> Case:
    def changed(op: Op) -> Op:
        return replace_in_op(op, prompt=change(op.prompt)) if hasattr(op, "prompt") else op

    return _with_ops(case, map(changed, case.ops))


def _smaller_ops(case: Case) -> Iterator[Case]:
    for at, op in enumerate(case.ops):
        for smaller in op.smaller(case.config.block_size):
            yield _with_ops(case, (*case.ops[:at], smaller, *case.ops[at + 1 :]))


def _smaller_configs(config: Config) -> Iterator[Config]:
    for groups in _simpler_groups(config.groups):
        yield replace(config, groups=groups)
    yield replace(config, host_blocks=0)
    yield replace(config, disk_blocks=0)
    yield replace(config, partial_reuse=False)
    yield replace(config, events=False)
    for dropped in config.options:
        options = {name: value for name, value in config.options.items() if name != dropped}
        yield replace(config, options=options)
    for blocks in smaller_numbers(config.num_blocks):
        yield replace(config, num_blocks=blocks)
    for size in range(1, config.block_size):
        yield replace(config, block_size=size)


def _simpler_groups(groups: tuple[Group, ...]) -> Iterator[tuple[Group, ...]]:
    for at, group in enumerate(groups):
        before, after = groups[:at], groups[at + 1 :]
        yield (*before, *after) if len(groups) > 1 else (Group("full"),)
        yield (*before, replace(group, sinks=0), *after)
        yield (*before, replace(group, num_blocks=None), *after)
        if group.window > 2:
            yield (*before, replace(group, window=group.window - 1), *after)


def _renamed(case: Case) -> Case:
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
