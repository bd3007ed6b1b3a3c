"""The release of TokenSpeed that kvproof is tested with, what is drawn, and what it declares."""

from typing import Any

from kvproof import Config, Rules
from kvproof.targets.engines.drawn_options import Option, checked_options, values_of
from kvproof.targets.engines.releases import Engine, Recipe, Release

_RARELY_TRUE = (False, False, False, True)

OPTION_TABLE = {
    "budget_blocks": Option((16, 1, 2, 4), "max_scheduled_tokens, in prefix pages"),
    "batch_max": Option((4, 4, 2, 512), "max_batch_size"),
    "overlap": Option((False, True), "an overlap_schedule_depth of 1"),
    "mixed": Option((False, True), "enable_mixed_prefill_decode"),
    "packing": Option((1, 2, 4), "cache_blocks_per_lcm_block of attention, if it divides a page"),
    "snapshots": Option(("none", "ample", "ample", "small"), "the pool for retracted requests"),
    "retract_every": Option((0, 0, 0, 0, 3, 5), "debug_force_retraction_interval, with that pool"),
    "retracts_prefills": Option((False, True), "that interval is negative"),
    "no_prefix_cache": Option((False, *_RARELY_TRUE), "disable_prefix_cache"),
    "state_checkpoints": Option((False, True), "state_checkpoint_in_forward, with a prefix cache"),
}
_LEAST = {"budget_blocks": 1, "batch_max": 1, "packing": 1}

RELEASE_0_1 = Release(
    version="0.1.42",
    recipe=Recipe(is_light=True, needs_torch=False),
    adapter="kvproof.targets.engines.tokenspeed.scheduler",
    layouts=(("full",), ("full", "window"), ("full", "state"), ("full", "window", "state")),
    contracts={"scheduler": values_of(OPTION_TABLE)},
)

ENGINE = Engine("TokenSpeed", "tokenspeed_scheduler", (RELEASE_0_1,))


def options_of(config: Config) -> dict[str, Any]:
    """Return every option. One that the engine would refuse in this config has its default."""
    options = checked_options(config.options, OPTION_TABLE, _LEAST)
    if config.block_size % options["packing"]:
        options["packing"] = 1
    if options["snapshots"] == "none":
        options["retract_every"] = 0
    if options["no_prefix_cache"]:
        options["state_checkpoints"] = False
    return options


def _rules_for(config: Config) -> dict[str, object]:
    options = options_of(config)
    return {
        "options": {name: (value,) for name, value in options.items()},
        "token_budget": options["budget_blocks"] * config.block_size + options["batch_max"],
        "live_requests_max": options["batch_max"],
        "evicts_early": options["no_prefix_cache"],
        "sheds_requests": options["snapshots"] != "ample",
    }


RULES = Rules(
    block_sizes=(2, 4, 8, 16, 64),
    layouts=RELEASE_0_1.layouts,
    lower_tiers=("host",),
    options=RELEASE_0_1.contracts["scheduler"],
    must_reach=("preemptions", "overlapped_steps", "host_hit_blocks", "late_copies"),
    shared_pool=True,
    favours_old_blocks=True,  # Its host tier ranks a page that was ever hit above any that was not.
    token_budget=0,
    live_requests_max=512,
    for_config=_rules_for,
)
