"""Build and measure configs, within what a target's rules allow."""

from dataclasses import replace
from typing import NamedTuple

from kvproof.reference.target import Rules, UsageError
from kvproof.reference.vocabulary import Config, Group, GroupKind

Layout = tuple[GroupKind, ...]


class Limits(NamedTuple):
    """The rules that may depend on the config, for one config. None stands for undeclared."""

    token_budget: int | None
    context_length: int | None
    live_requests_max: int | None
    preallocates: int | None
    eviction_surplus: int | None
    overtakes_max: int | None


def limits_of(rules: Rules, config: Config) -> Limits:
    """Return the limits that the target declares for this config."""
    return Limits(*(_limit(rules, name, config) for name in Limits._fields))


def _limit(rules: Rules, name: str, config: Config) -> int | None:
    declared = getattr(rules, name)
    if declared is None:
        return None
    fix = "It must be a whole number from 0 up, or a function from a Config to one."
    try:
        limit = declared(config) if callable(declared) else declared
    except Exception as error:
        raise UsageError(f"Rules.{name} raised {error!r:.80}. {fix}") from None
    if type(limit) is not int or limit < 0:
        raise UsageError(f"Rules.{name} gives {limit!r:.80}. {fix}")
    return limit


def layout_of(config: Config) -> Layout:
    """Return the kind of each group."""
    return tuple(group.kind for group in config.groups)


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
