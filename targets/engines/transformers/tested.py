"""The release of transformers that kvproof is tested with, what is drawn, and what it declares."""

import sys
from typing import Any

from kvproof import Config, Rules
from kvproof.targets.engines.drawn_options import Option, checked_options, values_of
from kvproof.targets.engines.releases import Engine, Recipe, Release

OPTION_TABLE = {
    "policy": Option(("fifo", "prefill_first"), "scheduler_type"),
    "token_budget": Option((64, 4, 6, 9, 2048), "max_batch_tokens"),
    "batch_max": Option((1024, 1024, 2, 4), "max_requests_per_batch"),
    "safety_margin": Option(("default", "default", "none", "half"), "safety_margin"),
    "async": Option((False, True), "use_async_batching"),
    "sharing": Option((True, True, True, False), "allow_block_sharing"),
    "fast_decode": Option((False, True), "the decode path with block tables, as on CUDA"),
    "oversize": Option(
        (False, False, False, True), "clients may send what the cache cannot hold; it has no check"
    ),
}
_LEAST = {"token_budget": 1, "batch_max": 1}

RELEASE_5_19 = Release(
    version="5.19.0",
    recipe=Recipe(is_light=True),
    adapter="kvproof.targets.engines.transformers.scheduler",
    layouts=(("full",), ("window",), ("full", "window")),
    contracts={"scheduler": values_of(OPTION_TABLE)},
)

ENGINE = Engine("transformers", "transformers", (RELEASE_5_19,))


def options_of(config: Config) -> dict[str, Any]:
    """Return every option, or raise `UsageError` for one that no case can run with."""
    return checked_options(config.options, OPTION_TABLE, _LEAST)


RULES = Rules(
    block_sizes=(4, 5, 8, 16, 64),  # It refuses a page of fewer than 4 tokens.
    layouts=RELEASE_5_19.layouts,
    lower_tiers=("host",),
    options=RELEASE_5_19.contracts["scheduler"],
    must_reach=("preemptions", "overlapped_steps", "host_hit_blocks"),
    shared_pool=True,
    extra_blocks=2,  # Padding reads from one, and writes to the other.
    ring_windows=True,
    frees_windows_at="release",
    evicts_early=True,  # Short of its safety margin, it drops every cached block.
    token_budget=lambda config: options_of(config)["token_budget"],
    context_length=sys.maxsize,
    preallocates=0,
)
