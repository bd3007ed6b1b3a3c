"""What SGLang's scheduler is held to, which depends on how it is deployed."""

from typing import Any

from kvproof.reference.lifecycle import blocks_needed
from kvproof.reference.target import Rules
from kvproof.reference.vocabulary import Config
from kvproof.targets.engines.releases import Release
from kvproof.targets.engines.sglang.server import sizes
from kvproof.targets.engines.sglang.server.models import VOCABULARY
from kvproof.targets.engines.sglang.server.options import FLAGS, options_in_effect

FAULT_POINTS = ("lookup", "short read", "read", "write")
_HEADROOM_BLOCKS = 8  # What pages of 1 need. `_for_config` gives each deployment's own.
_TOKENS_FREED_BY_RETRACTION = 20  # SGLANG_RETRACT_DECODE_STEPS


def declared_rules(release: Release) -> Rules:
    """Return the rules of the default deployment, with the function that gives any other's."""
    return Rules(
        scope_fields=("lora", "salt", "extra_key"),
        priorities=True,
        token_max=VOCABULARY - 2,
        block_sizes=(1, 2, 4, 16, 64),
        layouts=release.layouts,
        small_window_pools=True,
        lower_tiers=("host", "disk"),
        fault_points=FAULT_POINTS,
        options=release.contracts["scheduler"],
        request_flags=FLAGS,
        publishes_at="release",
        frees_windows_at="release",
        headroom_blocks=_HEADROOM_BLOCKS,
        extra_blocks=1,  # The padding page.
        context_length=_length_served_in_full,
        preemption_reserve=_TOKENS_FREED_BY_RETRACTION,
        for_config=_for_config,
    )


def _length_served_in_full(config: Config) -> int:
    options = options_in_effect(config)
    # Idle streaming sessions may hold any share of the pool.
    if options["sessions"] == "streaming" or not sizes.can_start(config):
        return 0
    in_pool = sizes.tokens_in_tightest_pool(config) - sizes.margin(config, options)
    in_context = sizes.context_length(config, options) - 5 - sizes.draft_tokens(options)
    return max(min(in_pool, in_context), 0)


def _for_config(config: Config) -> dict[str, Any]:
    options = options_in_effect(config)
    rules: dict[str, Any] = {
        "headroom_blocks": blocks_needed(sizes.margin(config, options), config.block_size),
        "evicts_early": True,
    }
    if options["drafts"] and config.groups[-1].kind == "state":
        rules["extra_blocks"] = None
    return rules
