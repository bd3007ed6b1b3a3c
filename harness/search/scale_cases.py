"""Fixed large cases, which every search runs: past the limits that are too costly to draw often."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle

from kvproof.harness.cases import ops
from kvproof.harness.cases.case import Case, Contract
from kvproof.harness.cases.configs import first_config, first_sizes
from kvproof.harness.cases.ops import Op, Repeat
from kvproof.harness.cases.profile import Profile
from kvproof.harness.cases.prompts import PromptData, ScopeData
from kvproof.harness.execution.executor import RUNS
from kvproof.harness.isolation.guard import RECURSION_LIMIT
from kvproof.harness.search.effort import effort_of
from kvproof.harness.search.names import request_name
from kvproof.harness.search.palette import TOKEN_EDGES
from kvproof.reference.target import Rules
from kvproof.reference.vocabulary import Config

_DEPTH = RECURSION_LIMIT + 200
_PAST_A_BYTE = 2**8 + 4
_WIDTH = 600
_CHURN = 2500
_ABORTS = 1400
_LENGTH = 2**16 + 64
_SPARE_BLOCKS = 16
_TINY_POOL = 4
_ROOMY_POOL = 128
_ROOMY_BLOCK_MAX = 64
_BLOCKS_OF_EASY_FITS = (16, 32, 48, 56)
_TOKENS_MAX = _DEPTH * 256  # Of a deep or a wide case, whatever its block size.
_CHUNKED_TOKENS_MAX = 4 * _DEPTH  # Each chunk costs as much as all the tokens before it.
_SCHEDULED_TOKENS_MAX = 16 * _DEPTH  # A scheduler cuts its own chunks.


def scale_cases(profile: Profile) -> list[Case]:
    """Return those that the target can run, cheapest first."""
    rules = profile.rules
    can_abort = "abort" in profile.capabilities.get("scheduler", ())
    scheduler_cases = _scheduler_cases(rules, can_abort=can_abort)
    every_case = (*_tree_cases(rules), *_cache_cases(rules), *scheduler_cases)
    cases = [
        case
        for case in every_case
        if all(type(op) in RUNS[case.contract].actions for op in case.ops)
    ]
    return sorted((case for case in cases if not profile.lacks(case)), key=effort_of)


def _tree_cases(rules: Rules) -> Iterator[Case]:
    small, large = min(rules.block_sizes), max(rules.block_sizes)

    def case(block_size: int, *steps: Op) -> Case:
        return Case("tree", Config(block_size, num_blocks=1), steps)

    block = PromptData((1,) * small)
    chain = Repeat("deep", min(_DEPTH, _TOKENS_MAX // small), block.tokens)
    yield case(small, chain, ops.Clear())
    yield case(small, chain, ops.Remove(block))
    epoch: list[Op] = [ops.Clear(), ops.Match(block)]
    yield case(small, ops.Attach(block), *epoch * _PAST_A_BYTE)

    on_edges: list[Op] = []
    for prompt in _edge_prompts(rules, small):
        on_edges += [ops.Match(prompt, partial=True), ops.Attach(prompt)]
    yield case(small, *on_edges)

    part_of_one_branch = PromptData((1007, 2))
    branches = Repeat("wide", _WIDTH, (1,) * large)
    yield case(large, branches, ops.Match(part_of_one_branch, partial=True), ops.Clear())


def _cache_cases(rules: Rules) -> Iterator[Case]:
    small, large = min(first_sizes(rules)), max(first_sizes(rules))
    yield from _cases_for_any_pool("cache", rules)

    # A count of readers that wrapped lets the block go while the first still reads it.
    prompt = PromptData((1,) * (small + 1))
    first, *others = map(request_name, range(_PAST_A_BYTE))
    blocks = 2 * _PAST_A_BYTE + _SPARE_BLOCKS
    opening = [*_served("cache", "first", prompt), ops.Admit(first, prompt)]
    flood = Repeat("long", (blocks - _SPARE_BLOCKS) * small, (2,))
    ending: list[Op] = [*map(ops.Release, others), flood, ops.Extend(first, (1,))]
    admits = [ops.Admit(name, prompt, batched=True) for name in others]
    forks = [ops.Fork(first, name) for name in others]
    yield _case("cache", rules, small, blocks, *opening, *admits, ops.Step(), *ending)
    yield _case("cache", rules, small, blocks, *opening, *forks, *ending)

    width = min(_WIDTH, _LENGTH // large)
    yield _case("cache", rules, large, 3 * width, Repeat("wide", width, (1,)))
    long_prompt = Repeat("long", _LENGTH // 2, (1, 2))
    yield _case("cache", rules, large, _LENGTH // large + _SPARE_BLOCKS, long_prompt)


def _scheduler_cases(rules: Rules, *, can_abort: bool) -> Iterator[Case]:
    small = min(first_sizes(rules))
    yield from _cases_for_any_pool("scheduler", rules)

    prompt = PromptData((1,) * (small + 1))
    names = list(map(request_name, range(_PAST_A_BYTE)))
    crowd = [ops.Submit(name, prompt, output=(1, 2)) for name in names]
    opening = _served("scheduler", "first", prompt)
    yield _case("scheduler", rules, small, 3 * _PAST_A_BYTE, *opening, *crowd)

    yield _case("scheduler", rules, small, _TINY_POOL, *_requests_cut_short(small))

    size = max((size for size in first_sizes(rules) if size <= _ROOMY_BLOCK_MAX), default=small)
    yield _case("scheduler", rules, size, _ROOMY_POOL, *_easy_fits(size, can_abort=can_abort))


def _easy_fits(block_size: int, *, can_abort: bool) -> Iterator[Op]:
    """Only a long request in a pool of twice its size can show that too much is refused."""
    for number, blocks in enumerate(_BLOCKS_OF_EASY_FITS):
        name = request_name(number)
        yield ops.Submit(name, PromptData((1,) * blocks * block_size))
        yield ops.Abort(name) if can_abort else ops.Schedule(steps=blocks)


def _requests_cut_short(block_size: int) -> Iterator[Op]:
    """None finishes: each is aborted while it waits, between steps, or during one."""
    before_the_abort = cycle(([], [ops.Schedule()], [ops.Schedule(in_flight=True)]))
    for number in range(_ABORTS):
        name, token = request_name(number), 1 + number % _TINY_POOL**2
        yield ops.Submit(name, PromptData((token,) * (block_size + 1)), output=(1, 2))
        yield from next(before_the_abort)
        yield ops.Abort(name)


def _cases_for_any_pool(contract: Contract, rules: Rules) -> Iterator[Case]:
    size = min(first_sizes(rules))

    def case(blocks: int, *steps: Op) -> Case:
        return _case(contract, rules, size, blocks, *steps)

    on_edges: list[Op] = []
    for number, prompt in enumerate(_edge_prompts(rules, size)):
        on_edges += _served(contract, request_name(number), prompt)
    yield case(40, *on_edges)

    # The pool has room for every epoch's blocks, in case a clear only hides them.
    epochs: list[Op] = []
    for number in range(_PAST_A_BYTE):
        epochs += _served(contract, request_name(number), PromptData((1,) * (size + 1)))
        epochs.append(ops.Clear(new_weights=True))
    yield case(2 * _PAST_A_BYTE + _SPARE_BLOCKS, *epochs)

    tokens_max = _TOKENS_MAX if contract == "cache" else _SCHEDULED_TOKENS_MAX
    depth = max(min(_DEPTH, tokens_max // size), 1)
    is_chunked = depth * size <= _CHUNKED_TOKENS_MAX
    yield case(depth + _SPARE_BLOCKS, Repeat("deep" if is_chunked else "long", depth, (1,) * size))

    yield _long_output(contract, rules)
    if fields := [name for name in rules.scope_fields if name != "lora_weights"]:
        in_scopes: list[Op] = []
        for name in map(request_name, range(_PAST_A_BYTE)):
            scope = ScopeData(**{fields[0]: name})
            in_scopes += _served(contract, name, PromptData((1,) * (size + 1), scope))
        yield case(2 * _PAST_A_BYTE + _SPARE_BLOCKS, *in_scopes)

    yield case(_TINY_POOL, Repeat("wide", _CHURN, (1,)))
    if rules.lower_tiers:
        yield _with_tiers(case(_TINY_POOL, Repeat("wide", _WIDTH, (1,))), rules, _TINY_POOL)
        # Each prompt pushes the other out of the device, so the first comes back from below.
        blocks = min(_PAST_A_BYTE, _CHUNKED_TOKENS_MAX // size)
        one, other = (Repeat("long", blocks, (token,) * size) for token in (1, 2))
        yield _with_tiers(case(blocks + _SPARE_BLOCKS, one, other, one), rules, 3 * blocks)


def _long_output(contract: Contract, rules: Rules) -> Case:
    """Windows slide and states move on as it decodes, so this has the most kinds of group."""
    layout = max(rules.layouts, key=lambda layout: len(set(layout)))
    rules = replace(rules, layouts=(layout,))
    size = min(first_sizes(rules))
    prompt, output = PromptData((1,)), (2, 3) * _PAST_A_BYTE
    decoding: list[Op] = [ops.Submit("A", prompt, output), ops.Schedule(len(output) + 1)]
    if contract == "cache":
        decoding = [ops.Admit("A", prompt), ops.Extend("A", output), ops.Release("A")]
    next_turn = _served(contract, "B", prompt.followed_by(output))
    return _case(contract, rules, size, len(output) // size + _SPARE_BLOCKS, *decoding, *next_turn)


def _case(contract: Contract, rules: Rules, block_size: int, blocks: int, *steps: Op) -> Case:
    config = first_config(rules, block_size, blocks, window=2 * block_size)
    return Case(contract, config, steps)


def _with_tiers(case: Case, rules: Rules, blocks: int) -> Case:
    host, disk = (blocks if tier in rules.lower_tiers else 0 for tier in ("host", "disk"))
    return replace(case, config=replace(case.config, host_blocks=host, disk_blocks=disk))


def _served(contract: Contract, name: str, prompt: PromptData) -> list[Op]:
    if contract == "cache":
        return [ops.Admit(name, prompt), ops.Release(name)]
    return [ops.Submit(name, prompt), ops.Schedule(steps=2)]


def _edge_prompts(rules: Rules, block_size: int) -> list[PromptData]:
    """Return two blocks of each extreme token id."""
    edges = {token for pair in TOKEN_EDGES for token in pair if token <= rules.token_max}
    return [PromptData((token,) * 2 * block_size) for token in sorted(edges)]
