"""Cases with fewer special circumstances, though they may be no smaller.

Shrinking only takes away, so it keeps a fork where a second request would do. A cause would then
name what its bug does not need, and one bug would have many causes.
"""

from collections.abc import Iterator
from dataclasses import replace

from msgspec.structs import replace as replace_in_op

from kvproof.harness.cases import ops
from kvproof.harness.cases.case import Case
from kvproof.harness.cases.ops import Op
from kvproof.harness.cases.prompts import PromptData
from kvproof.reference.vocabulary import Config, Group

_OPS_MAX = 30
_CHANGES_OF_POOL = (0, 1, -1, 2, -2)


def plainer_cases(case: Case) -> Iterator[Case]:
    """Yield cases that lack a circumstance of this one, each with pools of several sizes."""
    if len(case.ops) > _OPS_MAX:
        return
    candidates = [replace(case, config=config) for config in _plainer_configs(case.config)]
    candidates += [replace(case, ops=_with_drafts_in_prompts(case.ops))]
    candidates += [replace(case, ops=plainer) for plainer in _plainer_ops(case.ops)]
    for candidate in candidates:
        if candidate.circumstances() < case.circumstances():
            for config in _other_pools(candidate.config):
                yield replace(candidate, config=config)


def _plainer_configs(config: Config) -> Iterator[Config]:
    yield replace(config, groups=(Group(),))
    for group in config.groups:
        yield replace(config, groups=(group,))
    yield replace(config, partial_reuse=False)
    yield replace(config, host_blocks=0)
    yield replace(config, disk_blocks=0)
    for dropped in config.options:
        options = {name: value for name, value in config.options.items() if name != dropped}
        yield replace(config, options=options)


def _other_pools(config: Config) -> Iterator[Config]:
    """The plainer case may need more room, or less, to come to the same point."""
    blocks = config.num_blocks
    counts = [blocks + change for change in _CHANGES_OF_POOL] + [blocks // 2, blocks * 2]
    for count in dict.fromkeys(counts):
        if count > 0:
            yield replace(config, num_blocks=count)
    if config.block_size > 1:
        yield replace(config, block_size=1, num_blocks=blocks * config.block_size)


def _plainer_ops(case_ops: tuple[Op, ...]) -> Iterator[tuple[Op, ...]]:
    """Put plain ops in the place of every op of one special kind."""
    for kind in (ops.Speculate, ops.Fork, ops.Suspend, ops.Launch):
        choices = [
            _stand_ins(op, case_ops[:at]) if isinstance(op, kind) else [(op,)]
            for at, op in enumerate(case_ops)
        ]
        for index in range(max(map(len, choices), default=0)):
            yield tuple(op for each in choices for op in each[index % len(each)])


def _with_drafts_in_prompts(case_ops: tuple[Op, ...]) -> tuple[Op, ...]:
    """A step of several tokens needs no drafts if it is a request's first."""
    drafted = {
        op.request: (op.token, *op.drafts) for op in case_ops if isinstance(op, ops.Speculate)
    }
    plain: list[Op] = []
    for op in case_ops:
        if isinstance(op, ops.Admit) and op.request in drafted:
            plain.append(replace_in_op(op, prompt=op.prompt.followed_by(drafted[op.request])))
        elif not isinstance(op, ops.Speculate):
            plain.append(op)
    return tuple(plain)


def _stand_ins(op: Op, earlier: tuple[Op, ...]) -> list[tuple[Op, ...]]:
    match op:
        case ops.Speculate(request, token, drafts, accepted, batched):
            kept = (token, *drafts[:accepted])
            runs = (kept, (token, *drafts), (token,))
            return [(ops.Extend(request, tokens, batched=batched),) for tokens in runs]
        case ops.Fork(parent, child) if prompt := _tokens_so_far(parent, earlier):
            longer = prompt.followed_by((1,))  # So that all of the parent's tokens can be reused.
            return [(ops.Admit(child, prompt),), (ops.Admit(child, longer),)]
        case ops.Suspend(request):
            return [(ops.Release(request),)]
        case ops.Launch():
            return [(ops.Step(),)]
    return [(op,)]


def _tokens_so_far(request: str, earlier: tuple[Op, ...]) -> PromptData | None:
    prompt = None
    for op in earlier:
        if isinstance(op, ops.Admit) and op.request == request:
            prompt = op.prompt
        elif isinstance(op, ops.Extend) and op.request == request and prompt:
            prompt = prompt.followed_by(op.tokens)
    return prompt
