"""Build and measure configs, within what a target's rules allow."""

from dataclasses import replace

from kvproof.reference.target import Rules
from kvproof.reference.vocabulary import Config, Group, GroupKind

Layout = tuple[GroupKind, ...]


def layout_of(config: Config) -> Layout:
    """Return the kind of each group."""
    return tuple(group.kind for group in config.groups)


def describe_groups(config: Config) -> str:
    """Name the kinds of group that it has, as signatures do."""
    return f"{' and '.join(sorted(set(layout_of(config))))} groups"


def has_one_full_group(config: Config) -> bool:
    """Say whether it is the plainest layout, which is the only one that has `links`."""
    return layout_of(config) == ("full",)


def block_sizes(rules: Rules, layout: Layout) -> tuple[int, ...]:
    """Return the block sizes that the target allows with these groups."""
    if "state" in layout and rules.state_block_sizes:
        return rules.state_block_sizes
    return rules.block_sizes


def first_sizes(rules: Rules) -> tuple[int, ...]:
    """Return the block sizes that `first_config` may be given."""
    return block_sizes(rules, rules.layouts[0])


def first_config(rules: Rules, block_size: int, usable_blocks: int, window: int) -> Config:
    """Return a config of the target's first layout."""
    groups = tuple(Group(kind, window if kind == "window" else 0) for kind in rules.layouts[0])
    return Config(block_size, usable_blocks + rules.headroom_blocks, groups)


def with_every_option(config: Config, rules: Rules) -> Config:
    """Give each option that a case leaves out its first value."""
    if not rules.options:
        return config
    defaults = {name: values[0] for name, values in rules.options.items()}
    return replace(config, options={**defaults, **config.options})


def slots_in(config: Config) -> int:
    """Count the slots of every group on every tier."""
    lower_blocks = (config.host_blocks + config.disk_blocks) * len(config.groups)
    return (sum(config.capacities) + lower_blocks) * config.block_size
