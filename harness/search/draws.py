"""Draw a config."""

from collections.abc import Sequence
from dataclasses import replace

from kvproof.harness.cases.case import Contract
from kvproof.harness.cases.configs import Layout, block_sizes
from kvproof.harness.cases.profile import Profile
from kvproof.harness.search.choices import Choose, amount, pick, sometimes, tailed, usually
from kvproof.harness.search.shapes import SMALL, Shape
from kvproof.reference.lifecycle import blocks_needed
from kvproof.reference.limits import rules_under
from kvproof.reference.target import Rules
from kvproof.reference.vocabulary import Config, Group, GroupKind, Tier

_SMALL_BLOCK_MAX = 8
_CASES_PER_LARGE_BLOCK_SIZE = 10
# Most pools are small enough to evict. The large one is where hits are owed.
_POOL_BLOCKS = (4, 2, 3, 6, 8, 12, 40, 40)
_POOL_BLOCKS_ABOVE_TIERS = (4, 3, 6, 8, 12)
_WINDOW_POOL_MAX = 24
_TIER_BLOCKS = (2, 4, 8, 1, 0)
# A scheduler's hits are owed only with a wide margin, so it also gets a tier that has one.
_TIER_BLOCKS_OF_A_SCHEDULER = (*_TIER_BLOCKS, 16, 48)
_FEW_OPTIONS = 12
_CASES_PER_PLAIN_DEPLOYMENT = 3
_SHARE_OF_A_RARE_DEFAULT = 0.2
_TOKENS_OF_A_SHORT_PROMPT = 8


def draw_config(
    choose: Choose, profile: Profile, contract: Contract, shape: Shape = SMALL
) -> Config:
    """Return a config that the target supports, with room for what the shape makes large."""
    rules = profile.rules
    if contract == "tree":
        return Config(_draw_block_size(choose, rules.block_sizes), num_blocks=1)
    layout = _draw_layout(choose, rules, shape)
    size = _draw_block_size(choose, block_sizes(rules, layout))
    if shape != SMALL and sometimes(choose):  # The most blocks for the effort.
        size = min(block_sizes(rules, layout))
    tiers = _draw_tiers(choose, rules, contract, shape, size)
    usable_blocks = pick(choose, _POOL_BLOCKS_ABOVE_TIERS if tiers else _POOL_BLOCKS)
    usable_blocks += tailed(choose, 1, most=64)
    if shape != SMALL:
        states = rules.states_per_request if "state" in layout else 1
        usable_blocks += _further_blocks(choose, shape, size, states)
    config = Config(
        block_size=size,
        num_blocks=usable_blocks + rules.headroom_blocks,
        groups=tuple(_draw_group(choose, rules, kind, size, shape) for kind in layout),
        host_blocks=tiers.get("host", 0),
        disk_blocks=tiers.get("disk", 0),
        partial_reuse=rules.partial_reuse and sometimes(choose),
        events="events" in profile.capabilities[contract] and sometimes(choose, 3),
        options=_draw_options(choose, rules),
    )
    may_lack_states = contract == "scheduler" and "state" in layout and not rules.shared_pool
    if may_lack_states and shape == SMALL and sometimes(choose, 3):
        config = _with_tight_states(config, rules)
    elif rules.small_window_pools and "window" in layout and shape == SMALL and usually(choose, 3):
        config = _with_a_tight_window(choose, config)
    return with_options_in_effect(config, rules)


def _draw_options(choose: Choose, rules: Rules) -> dict[str, bool | int | str]:
    """Of many options, chance alone never leaves most at their defaults.

    Yet that is how most deployments run, and where a target is held to the most rules.
    """
    drawn = {name: pick(choose, values) for name, values in rules.options.items()}
    if len(drawn) <= _FEW_OPTIONS or not sometimes(choose, _CASES_PER_PLAIN_DEPLOYMENT):
        return drawn
    return {
        name: drawn[name] if _has_a_rare_default(values) or sometimes(choose, 3) else values[0]
        for name, values in rules.options.items()
    }


def _has_a_rare_default(values: Sequence[bool | int | str]) -> bool:
    """The target then gives little weight to it, as to one that leaves a tier unused."""
    return values.count(values[0]) / len(values) < _SHARE_OF_A_RARE_DEFAULT


def with_options_in_effect(config: Config, rules: Rules) -> Config:
    """Where `for_config` rules an option's value out, a case says what holds in its place."""
    allowed = rules_under(rules, config).options
    options = dict(config.options)
    for name, values in allowed.items():
        if name in options and options[name] not in values:
            options[name] = values[0]
    return replace(config, options=options)


def _with_tight_states(config: Config, rules: Rules) -> Config:
    """Leave the fewest states, and the other pools room for a short prompt with each of them."""
    states = rules.states_per_request + rules.headroom_blocks
    tight = Group("state", num_blocks=states)
    groups = tuple(tight if group.kind == "state" else group for group in config.groups)
    return replace(config, num_blocks=states * _blocks_of_a_short_prompt(config), groups=groups)


def has_tight_states(config: Config) -> bool:
    """Say whether short prompts run out of states before they run out of other blocks."""
    pools = zip(config.groups, config.capacities, strict=True)
    states = [blocks for group, blocks in pools if group.kind == "state"]
    return bool(states) and min(states) * _blocks_of_a_short_prompt(config) <= config.num_blocks


def _blocks_of_a_short_prompt(config: Config) -> int:
    return 2 + blocks_needed(_TOKENS_OF_A_SHORT_PROMPT, config.block_size)


def _with_a_tight_window(choose: Choose, config: Config) -> Config:
    """Enlarge the other pools, and let a window fill a quarter to three quarters of its own."""
    blocks = config.num_blocks
    tokens = min(blocks, _WINDOW_POOL_MAX) * config.block_size
    window = 2 + tokens // 4 + choose(tokens // 2)
    tight = Group("window", window=window, num_blocks=blocks)
    groups = tuple(tight if group.kind == "window" else group for group in config.groups)
    return replace(config, num_blocks=blocks * pick(choose, (2, 3)), groups=groups)


def _draw_layout(choose: Choose, rules: Rules, shape: Shape) -> Layout:
    if shape.window:
        return pick(choose, [layout for layout in rules.layouts if "window" in layout])
    return pick(choose, rules.layouts) if usually(choose, 3) else rules.layouts[0]


def _draw_block_size(choose: Choose, sizes: Sequence[int]) -> int:
    """Large blocks cost more and show less, so they are drawn less often."""
    small = [size for size in sizes if size <= _SMALL_BLOCK_MAX]
    if small and not sometimes(choose, _CASES_PER_LARGE_BLOCK_SIZE):
        return pick(choose, small)
    return pick(choose, [size for size in sizes if size not in small] or small)


def _draw_tiers(
    choose: Choose, rules: Rules, contract: Contract, shape: Shape, block_size: int
) -> dict[Tier, int]:
    if not rules.lower_tiers or not (shape.tier or sometimes(choose)):
        return {}
    sizes = _TIER_BLOCKS_OF_A_SCHEDULER if contract == "scheduler" else _TIER_BLOCKS
    tiers = {tier: pick(choose, sizes) + tailed(choose, 1) for tier in rules.lower_tiers}
    if contract == "scheduler" and len(tiers) > 1 and sometimes(choose, 3):
        tiers["disk"] = 0  # A host that is the last tier is held to more.
    if shape.tier:
        tiers[pick(choose, rules.lower_tiers)] += shape.affordable(shape.tier, block_size)
    elif long_prompt := shape.prompt_length(block_size):  # So that it can come back whole.
        tiers[pick(choose, rules.lower_tiers)] += 3 * blocks_needed(long_prompt, block_size)
    return tiers


def _further_blocks(choose: Choose, shape: Shape, block_size: int, states: int) -> int:
    """Return room for the large things: mostly enough, and sometimes so little that they press."""
    longest = shape.prompt_length(block_size) + shape.output + 2 * shape.drafts
    for_lengths = blocks_needed(longest, block_size) * pick(choose, (3, 2, 1))
    requests = shape.crowd + shape.scopes
    for_requests = requests * states * pick(choose, (4, 4, 6, 2, 1)) // 2
    # In most long lives the pool turns over often, and in some a block grows old.
    for_life = 2 * shape.life if shape.life and sometimes(choose, 5) else 0
    return for_lengths + shape.affordable(shape.pool + for_requests + for_life, block_size)


def _draw_group(
    choose: Choose, rules: Rules, kind: GroupKind, block_size: int, shape: Shape
) -> Group:
    if kind == "window":
        has_sinks = rules.sinks and sometimes(choose)
        sinks = amount(choose, block_size + 1, shape.window) if has_sinks else 0
        window = shape.window or 1 + amount(choose, 2 * block_size)
        return Group(kind, window=window, sinks=sinks)
    if kind == "state" and not shape.crowd and sometimes(choose):
        enough_for_one = rules.states_per_request + rules.headroom_blocks
        return Group(kind, num_blocks=enough_for_one + tailed(choose, 6))
    return Group(kind)
