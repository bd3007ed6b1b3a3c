"""What SGLang's scheduler is held to, which depends on how it is deployed."""

from collections.abc import Mapping
from typing import Any

from kvproof import Config, Rules
from kvproof.targets.engines.blocks import blocks_needed
from kvproof.targets.engines.releases import Release
from kvproof.targets.engines.sglang.server import sizes
from kvproof.targets.engines.sglang.server.models import VOCABULARY
from kvproof.targets.engines.sglang.server.options import FLAGS, has_group, options_in_effect

FAULT_POINTS = ("lookup", "short read", "read", "write")
_MUST_REACH = (
    "chunked_prefills",
    "preemptions",
    "overlapped_steps",
    "accepted_drafts",
    "rejected_drafts",
    "draft_model_runs",
    "hybrid_hits",
    "state_hits",
    "host_hit_blocks",
    "disk_hit_blocks",  # SGLang swallows its storage's errors, so only a hit shows that it works.
    "late_copies",
    "pauses",
)
_HEADROOM_BLOCKS = 8  # What pages of 1 need. `_for_config` gives each deployment's own.
_TOKENS_KEPT_FROM_A_CONTEXT = 5
_DEFAULT_CHUNK = 2048
_STATES_PER_REQUEST = 5  # Its own, two to keep states in, one that it hit and one that it left.
_STEPS_AFTER_ABORT = 2  # It ends with its next token, and overlap plans one more step.
_TOKENS_FREED_BY_RETRACTION = 20  # SGLANG_RETRACT_DECODE_STEPS


def declared_rules(release: Release) -> Rules:
    """Return the rules of the default deployment, with the function that gives any other's."""
    return Rules(
        scope_fields=("lora", "salt", "extra_key"),
        priorities=True,
        token_max=VOCABULARY - 2,
        block_sizes=(1, 2, 4, 16, 64),
        # The most code is for windows and states.
        layouts=(*release.layouts, ("full", "window"), ("full", "window"), ("full", "state")),
        small_window_pools=True,
        lower_tiers=("host", "disk"),
        fault_points=FAULT_POINTS,
        must_reach=_MUST_REACH,
        options=release.contracts["scheduler"],
        request_flags=FLAGS,
        publishes_at="release",
        keeps_checkpoints=("request",),
        frees_windows_at="release",
        headroom_blocks=_HEADROOM_BLOCKS,
        extra_blocks=1,  # The padding page.
        context_length=_length_served_in_full,
        token_budget=_DEFAULT_CHUNK,
        live_requests_max=_running_max,
        preallocates=0,
        steps_after_abort=_STEPS_AFTER_ABORT,
        evicts_lru=True,
        renews_nodes=True,
        offloads=True,
        states_per_request=_STATES_PER_REQUEST,
        preemption_reserve=_TOKENS_FREED_BY_RETRACTION,
        for_config=_for_config,
    )


def _length_served_in_full(config: Config) -> int:
    options = options_in_effect(config)
    # Idle streaming sessions may hold any share of the pool.
    if options["sessions"] == "streaming" or not sizes.can_start(config, options):
        return 0
    # A request is aborted by design if the host has no room for its backup. With a tree, the host
    # may be small, and requests that share a prefix on the device need more room there.
    if options["decode_backup"] == "host_pool" and options["decode_radix"]:
        return 0
    in_pool = sizes.tokens_in_tightest_pool(config) - sizes.margin(config, options)
    kept_back = _TOKENS_KEPT_FROM_A_CONTEXT + sizes.draft_tokens(options)
    in_context = sizes.context_length(config, options) - kept_back
    return max(min(in_pool, in_context), 0)


def _for_config(config: Config) -> dict[str, Any]:
    options = options_in_effect(config)
    rules: dict[str, Any] = {
        "headroom_blocks": blocks_needed(sizes.margin(config, options), config.block_size),
        "options": {name: (value,) for name, value in options.items()},
        **_limits(config, options),
        **_owed_hits(config, options),
    }
    if has_group(config, "state") and (options["drafts"] or options["decode_only"]):
        rules["extra_blocks"] = None  # Drafts' states lie past the pool. Decoding enlarges it.
    return rules


def _limits(config: Config, options: Mapping[str, Any]) -> dict[str, Any]:
    rules: dict[str, Any] = {"token_budget": None, "preallocates": None}
    chunk = sizes.chunk(config, options)
    for_decoding = _running_max(config) * max(sizes.draft_tokens(options), 1)
    if chunk:
        rules["token_budget"] = max(chunk, for_decoding)
    holds_more_blocks = (
        config.host_blocks  # For the copies in flight.
        or options["drafts"]
        or options["decode_only"]
        or options["sessions"] == "streaming"
    )
    keeps_some_waiting = (
        has_group(config, "state")  # It runs only as many as surely have states.
        or options["mixed_chunks"]  # What the decoding leaves of a chunk may be under a page.
        or 0 < chunk < for_decoding  # A prefill may not spend all of the budget.
        or options["max_loras"]
        or options["free_slots_min"]
    )
    if not holds_more_blocks and not keeps_some_waiting:
        rules["preallocates"] = config.block_size
    return rules


def _owed_hits(config: Config, options: Mapping[str, Any]) -> dict[str, Any]:
    if not options["radix"] or options["decode_only"] or options["sessions"] == "streaming":
        return {"evicts_early": True}
    has_states = has_group(config, "state")
    is_lru = options["eviction"] == "lru" and options["sessions"] != "radix"
    rules: dict[str, Any] = {
        "evicts_lru": is_lru and not options["drafts"],
        # The copies of what stays on the device can fill a small host for good.
        "favours_old_blocks": not is_lru or options["small_host"],
    }
    if options["drafts"] and not has_states:  # A key then takes in the next token.
        rules["hit_margin"] = 2
    if has_states and options["state_buffer"] != "no_buffer":
        rules["keeps_checkpoints"] = ()
    rules["offloads"] = bool(
        config.host_blocks
        and options["write_policy"] != "write_through_selective"
        and options["short_loads"]
        and not options["small_host"]
        and not config.disk_blocks
    )
    return rules


def _running_max(config: Config) -> int:
    """SGLang runs no more requests than half of its pool's tokens."""
    options = options_in_effect(config)
    half_the_pool = config.capacities[0] * config.block_size // 2
    return min(int(options["running_max"]), half_the_pool)
