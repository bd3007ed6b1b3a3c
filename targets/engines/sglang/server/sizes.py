"""How long a request may be in one of SGLang's pools."""

from collections.abc import Mapping
from typing import Any

from kvproof import Config
from kvproof.targets.engines.sglang.server.options import has_group, mamba_chunk

_TOKENS_KEPT_FROM_A_PROMPT = 6


def draft_tokens(options: Mapping[str, Any]) -> int:
    """Return the positions of one request's step under EAGLE, or 0 with no drafts."""
    return int(options["drafts"] + 1) if options["drafts"] else 0


def chunk(config: Config, options: Mapping[str, Any]) -> int:
    """Return `chunked_prefill_size`: whole pages, and whole chunks of any Mamba layer."""
    grid = mamba_chunk(config) if has_group(config, "state") else config.block_size
    return int(options["chunk"] + -options["chunk"] % grid)


def tokens_in_tightest_pool(config: Config) -> int:
    """Count the slots of the smaller attention pool."""
    pools = zip(config.groups, config.capacities, strict=True)
    return min(blocks for group, blocks in pools if group.kind != "state") * config.block_size


def can_start(config: Config, options: Mapping[str, Any]) -> bool:
    """SGLang refuses a pool that holds no prompt, or no window and a page."""
    window = max(group.window for group in config.groups)
    least = max(_shortest_context(options), window + config.block_size)
    return tokens_in_tightest_pool(config) >= least


def margin(config: Config, options: Mapping[str, Any]) -> int:
    """Return the most tokens of a pool that a request cannot fill, though it is alone.

    Its prompt is rounded up to a page, admission keeps another, and two steps hold drafts.
    """
    pages = 2 * config.block_size + 1
    return max(pages, _TOKENS_KEPT_FROM_A_PROMPT) + 2 * draft_tokens(options)


def context_length(config: Config, options: Mapping[str, Any]) -> int:
    """Return the server's. Unless it is to be long, the full pool holds any request that long."""
    pool = config.capacities[0] * config.block_size
    if options["long_context"]:
        return 2 * pool
    fitting = pool - 2 * config.block_size - 1 - draft_tokens(options)
    return max(fitting, _shortest_context(options))


def _shortest_context(options: Mapping[str, Any]) -> int:
    return 1 + _TOKENS_KEPT_FROM_A_PROMPT + draft_tokens(options)
