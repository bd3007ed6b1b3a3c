"""What vLLM's scheduler is held to, which depends on how it is deployed."""

from typing import Any

from kvproof import Config
from kvproof.targets.engines.vllm.core.options import options_in_effect


def token_budget(config: Config) -> int:
    """Return its `max_num_batched_tokens`."""
    return int(options_in_effect(config)["token_budget"])


def running_max(config: Config) -> int:
    """Return its `max_num_seqs`."""
    return int(options_in_effect(config)["running_max"])


def lookahead(config: Config) -> int:
    """Return the tokens that two steps in flight may add to a request: a sample and drafts each."""
    return 2 * (1 + int(options_in_effect(config)["drafts"]))


def for_config(config: Config) -> dict[str, Any]:
    """Return the rules that a deployment cannot keep."""
    options = options_in_effect(config)
    rules: dict[str, Any] = {}
    has_states = any(group.kind == "state" for group in config.groups)
    holds_more_blocks = (
        options["offload"] != "none"  # For the copies in flight.
        or options["sends"]
        or options["async_depth"] > 2
        or options["drafter"] != "ngram"
        or (options["drafts"] and has_states)  # A state for each draft, from the first step on.
        or options["hash_size"]  # A copy of the last block, beside the original.
        or options["inner_checkpoints"]
        or options["fp8_group"] != "none"
    )
    keeps_some_waiting = options["max_loras"] or options["loads_max"] or options["watermark"]
    if holds_more_blocks or keeps_some_waiting:
        rules["preallocates"] = None
    if options["fp8_group"] != "none":  # The other groups take twice as many blocks.
        rules["headroom_blocks"] = (sum(config.capacities) + 1) // 2
    if options["offload"] == "native" and options["offload_policy"] == "arc":
        rules["favours_old_blocks"] = True  # What was hit twice may fill the host for long.
    return rules
