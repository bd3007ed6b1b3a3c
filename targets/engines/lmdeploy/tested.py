"""The release of LMDeploy that kvproof is tested with, what is drawn, and what it declares."""

import sys
from typing import Any

from kvproof import Config, Rules
from kvproof.targets.engines.drawn_options import Option, checked_options, values_of
from kvproof.targets.engines.releases import Engine, Recipe, Release

OPTION_TABLE = {
    "prefix_caching": Option((False, True, True, True), "enable_prefix_caching, with no window"),
    "prefill_blocks": Option((128, 1, 2, 4), "max_prefill_token_num, in blocks"),
    "batch_max": Option((4, 4, 2, 512), "max_batch_size"),
    "prefill_interval": Option((1, 2, 4, 16), "prefill_interval, up to the size of a block"),
    "oversize": Option(
        (False, False, False, True),
        "a session_len that the pool cannot hold, as the model's may be",
    ),
    "state_budget": Option((0, 1, 4), "prefix_cache_state_budget"),
    "decode_states": Option((False, True), "a prefix_cache_decode_state_interval of one block"),
}
_LEAST = {"prefill_blocks": 1, "batch_max": 1, "prefill_interval": 1}

RELEASE_0_18 = Release(
    version="0.18.0",
    recipe=Recipe(with_dependencies="mmengine-lite shortuuid"),
    adapter="kvproof.targets.engines.lmdeploy.scheduler",
    layouts=(("full",), ("window",), ("full", "state")),
    contracts={"scheduler": values_of(OPTION_TABLE)},
)

ENGINE = Engine("LMDeploy", "lmdeploy", (RELEASE_0_18,))


def window_of(config: Config) -> int:
    """Return the model's sliding window, or 0."""
    return config.groups[0].window


def has_states(config: Config) -> bool:
    """Say whether the model has recurrent layers."""
    return any(group.kind == "state" for group in config.groups)


def options_of(config: Config) -> dict[str, Any]:
    """Return every option. One that has no effect in this config has its default."""
    options = checked_options(config.options, OPTION_TABLE, _LEAST)
    # The engine keeps one block to spare, for what it allocates ahead by this interval.
    options["prefill_interval"] = min(options["prefill_interval"], config.block_size)
    if window_of(config):
        options["prefix_caching"] = False
    if not options["prefix_caching"] or not has_states(config):
        options.update(state_budget=0, decode_states=False)
    return options


def session_length(config: Config) -> int:
    """Return `session_len`. Unless it is oversize, it is the longest that the pool can serve."""
    if options_of(config)["oversize"]:
        return sys.maxsize
    return (config.num_blocks - 1) * config.block_size


def _context_length(config: Config) -> int:
    """The engine cuts a request short at its session's end, or with no window at its pool's."""
    pool = config.num_blocks * config.block_size
    if 0 < window_of(config) <= pool:
        return session_length(config)
    return pool - config.block_size


def _rules_for(config: Config) -> dict[str, object]:
    options = options_of(config)
    return {
        "options": {name: (value,) for name, value in options.items()},
        "evicts_early": not options["prefix_caching"],
        "extra_blocks": None if has_states(config) else 1,  # The batch sizes its pool of states.
    }


RULES = Rules(
    scope_fields=("lora",),
    block_sizes=(2, 4, 8, 16, 64),  # It takes 16 and up, for its kernels' sake.
    layouts=RELEASE_0_18.layouts,
    options=RELEASE_0_18.contracts["scheduler"],
    must_reach=("preemptions", "overlapped_steps", "chunked_prefills"),
    headroom_blocks=1,
    context_length=_context_length,
    for_config=_rules_for,
)
