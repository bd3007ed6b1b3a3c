"""Cases that tiny draws never reach: deep chains, wide nodes, long prompts and extreme ids."""

from collections.abc import Iterator

from kvproof.harness.cases.case import Case
from kvproof.harness.cases.configs import first_config, first_sizes
from kvproof.harness.cases.ops import Admit, Attach, Clear, Match, Op, Release, Remove, Repeat
from kvproof.harness.cases.profile import Profile
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.isolation.guard import RECURSION_LIMIT
from kvproof.harness.search.draws import TOKEN_EDGES
from kvproof.reference.vocabulary import Config

DEPTH = RECURSION_LIMIT + 200
WIDTH = 600
CHURN = 1200
LENGTH = 2**16 + 64


def scale_cases(profile: Profile) -> list[Case]:
    cases = (*_tree_cases(profile), *_cache_cases(profile))
    return [case for case in cases if not profile.lacks(case)]


def _edge_prompts(profile: Profile, size: int) -> list[PromptData]:
    edges = sorted(
        {token for pair in TOKEN_EDGES for token in pair if token <= profile.rules.token_max}
    )
    return [PromptData((token,) * size * 2) for token in edges]


def _tree_cases(profile: Profile) -> Iterator[Case]:
    small, large = min(profile.rules.block_sizes), max(profile.rules.block_sizes)
    block = (1,) * small
    deep = Repeat("deep", DEPTH, block)
    yield Case("tree", Config(small, 1), (deep, Clear()))
    yield Case("tree", Config(small, 1), (deep, Remove(PromptData(block))))
    prompts = _edge_prompts(profile, small)
    edges: list[Op] = [op for prompt in prompts for op in (Match(prompt, True), Attach(prompt))]
    yield Case("tree", Config(small, 1), tuple(edges))
    wide = Repeat("wide", WIDTH, (1,) * large)
    yield Case("tree", Config(large, 1), (wide, Match(PromptData((1007, 2)), True), Clear()))


def _cache_cases(profile: Profile) -> Iterator[Case]:
    rules = profile.rules
    small, large = min(first_sizes(rules)), max(first_sizes(rules))

    def case(size: int, blocks: int, *ops: Op) -> Case:
        return Case("cache", first_config(rules, size, blocks, window=2 * large), ops)

    edges = [op for p in _edge_prompts(profile, small) for op in (Admit("A", p), Release("A"))]
    yield case(small, 40, *edges)
    yield case(small, DEPTH + 16, Repeat("deep", DEPTH, (1,) * small))
    yield case(small, 4, Repeat("wide", CHURN, (1,)))
    yield case(large, 3 * WIDTH, Repeat("wide", WIDTH, (1,)))
    yield case(large, LENGTH // large + 16, Repeat("long", LENGTH // 2, (1, 2)))
