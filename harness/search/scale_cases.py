"""Cases that tiny draws never reach: deep chains, wide nodes, long prompts and extreme ids."""

from collections.abc import Iterator

from kvproof.harness.cases.case import Case
from kvproof.harness.cases.configs import first_config, first_sizes
from kvproof.harness.cases.ops import Admit, Attach, Clear, Match, Op, Release, Remove, Repeat
from kvproof.harness.cases.profile import Profile
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.isolation.guard import RECURSION_LIMIT
from kvproof.harness.search.draws import TOKEN_EDGES
from kvproof.reference.target import Rules
from kvproof.reference.vocabulary import Config

_DEPTH = RECURSION_LIMIT + 200
_WIDTH = 600
_CHURN = 1200
_LENGTH = 2**16 + 64
_SPARE_BLOCKS = 16


def scale_cases(profile: Profile) -> list[Case]:
    """Return those that the target can run."""
    cases = (*_tree_cases(profile.rules), *_cache_cases(profile.rules))
    return [case for case in cases if not profile.lacks(case)]


def _edge_prompts(rules: Rules, block_size: int) -> list[PromptData]:
    """Return two blocks of each extreme token id."""
    edges = {token for pair in TOKEN_EDGES for token in pair if token <= rules.token_max}
    return [PromptData((token,) * 2 * block_size) for token in sorted(edges)]


def _tree_cases(rules: Rules) -> Iterator[Case]:
    small, large = min(rules.block_sizes), max(rules.block_sizes)

    def case(block_size: int, *ops: Op) -> Case:
        return Case("tree", Config(block_size, num_blocks=1), ops)

    block = (1,) * small
    chain = Repeat("deep", _DEPTH, block)
    yield case(small, chain, Clear())
    yield case(small, chain, Remove(PromptData(block)))

    on_edges: list[Op] = []
    for prompt in _edge_prompts(rules, small):
        on_edges += [Match(prompt, partial=True), Attach(prompt)]
    yield case(small, *on_edges)

    part_of_one_branch = PromptData((1007, 2))
    branches = Repeat("wide", _WIDTH, (1,) * large)
    yield case(large, branches, Match(part_of_one_branch, partial=True), Clear())


def _cache_cases(rules: Rules) -> Iterator[Case]:
    small, large = min(first_sizes(rules)), max(first_sizes(rules))

    def case(block_size: int, blocks: int, *ops: Op) -> Case:
        return Case("cache", first_config(rules, block_size, blocks, window=2 * large), ops)

    on_edges: list[Op] = []
    for prompt in _edge_prompts(rules, small):
        on_edges += [Admit("A", prompt), Release("A")]
    yield case(small, 40, *on_edges)

    yield case(small, _DEPTH + _SPARE_BLOCKS, Repeat("deep", _DEPTH, (1,) * small))
    yield case(small, 4, Repeat("wide", _CHURN, (1,)))  # Many requests through a tiny pool.
    yield case(large, 3 * _WIDTH, Repeat("wide", _WIDTH, (1,)))
    yield case(large, _LENGTH // large + _SPARE_BLOCKS, Repeat("long", _LENGTH // 2, (1, 2)))
