"""Build and measure configs, within what a target's rules allow."""

from dataclasses import replace

from kvproof.reference.target import Rules
from kvproof.reference.vocabulary import Config, Group


def block_sizes(rules: Rules, layout: tuple[str, ...]) -> tuple[int, ...]:
    return ("state" in layout and rules.state_block_sizes) or rules.block_sizes


def first_sizes(rules: Rules) -> tuple[int, ...]:
    return block_sizes(rules, rules.layouts[0])


def first_config(rules: Rules, block_size: int, usable_blocks: int, window: int) -> Config:
    """Return a config of the target's first layout."""
    groups = tuple(Group(kind, window if kind == "window" else 0) for kind in rules.layouts[0])
    return Config(block_size, usable_blocks + rules.headroom_blocks, groups)


def with_every_option(config: Config, rules: Rules) -> Config:
    """An option that a case leaves out has its first value."""
    defaults = {name: values[0] for name, values in rules.options.items()}
    return replace(config, options={**defaults, **config.options}) if defaults else config


def slots_in(config: Config) -> int:
    """Count the slots of every group on every tier."""
    lower = (config.host_blocks + config.disk_blocks) * len(config.groups)
    return (sum(config.capacities) + lower) * config.block_size
