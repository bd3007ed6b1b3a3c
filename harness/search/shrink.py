"""Shrink a failing case: delete ops, then make the config and the arguments smaller."""

from collections.abc import Callable, Iterator
from dataclasses import replace as replace_field

from msgspec import NODEFAULT
from msgspec.structs import fields, replace

from kvproof.harness.cases.case import Case, Outcome
from kvproof.harness.cases.ops import Op, Repeat
from kvproof.harness.cases.prompts import PromptData, ScopeData
from kvproof.harness.search.moves import request_names
from kvproof.reference.vocabulary import Config, Group

Attempt = Callable[[Case], Outcome | None]
"""Runs a case, and returns its outcome if it still fails in the wanted way."""


def shrink(outcome: Outcome, attempt: Attempt, arguments: bool = True) -> Iterator[Outcome]:
    """Yield ever smaller failures. No single op can be removed from the last.

    Every candidate is strictly smaller than the case that it comes from, so this ends.
    """
    tried = {repr(outcome.case)}
    passes = (_without_ops, _smaller_everywhere, _smaller_ops) if arguments else (_without_ops,)
    improved = True
    while improved:
        improved = False
        for candidates in passes:
            done = 0
            # After a success, go on from the same place among the new case's candidates.
            while found := _first_failure(list(candidates(outcome.case)), done, attempt, tried):
                done, outcome = found
                improved = True
                yield outcome
    if renamed := attempt(_renamed(outcome.case)):
        yield renamed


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


def _with_ops(case: Case, ops: tuple[Op, ...]) -> Case:
    return Case(case.contract, case.config, ops)


def _without_ops(case: Case) -> Iterator[Case]:
    ops = case.ops
    size = len(ops) // 2
    while size > 1:
        yield from (_with_ops(case, ops[:at] + ops[at + size :]) for at in range(0, len(ops), size))
        size //= 2
    for name in dict.fromkeys(getattr(op, "request", None) for op in ops):
        yield _with_ops(case, tuple(op for op in ops if getattr(op, "request", None) != name))
    yield from without_one_op(case)


def without_one_op(case: Case) -> Iterator[Case]:
    return (_with_ops(case, case.ops[:at] + case.ops[at + 1 :]) for at in range(len(case.ops)))


def _smaller_everywhere(case: Case) -> Iterator[Case]:
    """Prompts that share a prefix must change together, or they stop sharing it."""
    for config in _smaller_configs(case.config):
        yield Case(case.contract, config, case.ops)
    prompts = [op.prompt for op in case.ops if hasattr(op, "prompt")]
    size = case.config.block_size
    for change in _prompt_changes(prompts, size):
        yield _with_ops(case, _map_prompts(case.ops, change))
    for smaller in range(1, size):
        ops = _map_prompts(case.ops, lambda prompt, to=smaller: _reblocked(prompt, size, to))  # type: ignore[misc]
        yield Case(case.contract, replace_field(case.config, block_size=smaller), ops)


def _smaller_ops(case: Case) -> Iterator[Case]:
    for at, op in enumerate(case.ops):
        for smaller in _smaller_op(op, case.config.block_size):
            yield _with_ops(case, (*case.ops[:at], smaller, *case.ops[at + 1 :]))


def _smaller_configs(config: Config) -> Iterator[Config]:
    groups = config.groups
    for at, group in enumerate(groups):
        simpler: list[tuple[Group, ...]] = [()] if len(groups) > 1 else [(Group(),)]
        simpler += [(replace_field(group, sinks=0),), (replace_field(group, num_blocks=None),)]
        simpler += [(replace_field(group, window=group.window - 1),)] if group.window > 2 else []
        for others in simpler:
            yield replace_field(config, groups=(*groups[:at], *others, *groups[at + 1 :]))
    yield replace_field(config, host_blocks=0)
    yield replace_field(config, disk_blocks=0)
    yield replace_field(config, partial_reuse=False)
    yield replace_field(config, events=False)
    for name in config.options:
        yield replace_field(config, options={k: v for k, v in config.options.items() if k != name})
    for blocks in _smaller_numbers(config.num_blocks):
        yield replace_field(config, num_blocks=blocks)
    for size in range(1, config.block_size):
        yield replace_field(config, block_size=size)


def _smaller_numbers(number: int) -> list[int]:
    """Large numbers only halve, which is quick, and keeps a case well clear of its threshold."""
    return [n for n in (number // 2, number - 1 if number <= 16 else 0) if n > 0]


def _smaller_op(op: Op, block_size: int) -> Iterator[Op]:
    for field in fields(op):
        value = getattr(op, field.name)
        options = [] if field.default is NODEFAULT else [field.default]
        if isinstance(value, PromptData):
            options += [change(value) for change in _prompt_changes([value], block_size)]
        elif isinstance(value, tuple):
            options += [value[:at] + value[at + 1 :] for at in range(len(value)) if value[1:]]
            options += [] if isinstance(op, Repeat) else [(1,) * len(value)]
        elif field.name == "token":
            options.append(1)
        elif type(value) is int:
            options += _smaller_numbers(value)
        yield from (replace(op, **{field.name: option}) for option in options if option != value)


def _prompt_changes(
    prompts: list[PromptData], size: int
) -> Iterator[Callable[[PromptData], PromptData]]:
    def cut(start: int, count: int) -> Callable[[PromptData], PromptData]:
        def change(prompt: PromptData) -> PromptData:
            end = min(start + count, len(prompt.tokens))
            leaves_some = start < end and end - start < len(prompt.tokens)
            return prompt.spliced(start, end) if leaves_some else prompt

        return change

    def reset(name: str, value: object) -> Callable[[PromptData], PromptData]:
        return lambda prompt: replace(prompt, **{name: value})

    def unscoped(name: str) -> Callable[[PromptData], PromptData]:
        dropped = {name: None, "lora_weights": None} if name == "lora" else {name: None}
        return lambda prompt: replace(prompt, scope=replace(prompt.scope, **dropped))

    def recoded(old: int, new: int) -> Callable[[PromptData], PromptData]:
        return lambda p: replace(
            p, tokens=tuple(new if token == old else token for token in p.tokens)
        )

    def by_tokens_alone(prompt: PromptData) -> PromptData:
        """A scope or a mark that only tells two prompts apart would name the wrong cause."""
        is_plain = prompt == PromptData(prompt.tokens, priority=prompt.priority)
        return (
            prompt if is_plain else PromptData((3,) * len(prompt.tokens), priority=prompt.priority)
        )

    def without_item(at: int) -> Callable[[PromptData], PromptData]:
        return lambda prompt: replace(prompt, media=prompt.media[:at] + prompt.media[at + 1 :])

    yield from (
        reset("scope", ScopeData()),
        reset("extra_ids", ()),
        reset("media", ()),
        reset("priority", 0),
    )
    yield by_tokens_alone
    yield from map(unscoped, ScopeData.__struct_fields__)
    yield from map(without_item, range(max((len(prompt.media) for prompt in prompts), default=0)))
    longest = max((len(prompt.tokens) for prompt in prompts), default=0)
    for count in dict.fromkeys((size, 1)):
        yield from (cut(start, count) for start in reversed(range(0, min(longest, 64), count)))
    for token in sorted({token for prompt in prompts for token in prompt.tokens} - {1}):
        yield from (recoded(token, new) for new in (1, 2) if token != 2 or new == 1)


def _reblocked(prompt: PromptData, size: int, smaller: int) -> PromptData:
    """Keep the start of each block."""
    for start in reversed(range(smaller, len(prompt.tokens), size)):
        prompt = prompt.spliced(start, min(start + size - smaller, len(prompt.tokens)))
    return prompt


def _map_prompts(ops: tuple[Op, ...], change: Callable[[PromptData], PromptData]) -> tuple[Op, ...]:
    return tuple(
        replace(op, prompt=change(op.prompt)) if hasattr(op, "prompt") else op for op in ops
    )


def _renamed(case: Case) -> Case:
    used = [(op, [f for f in ("request", "child") if hasattr(op, f)]) for op in case.ops]
    old_names = dict.fromkeys(getattr(op, field) for op, named in used for field in named)
    names = dict(zip(old_names, request_names(), strict=False))
    ops = (
        replace(op, **{field: names[getattr(op, field)] for field in named}) for op, named in used
    )
    return _with_ops(case, tuple(ops))
