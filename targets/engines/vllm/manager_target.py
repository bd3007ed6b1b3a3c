"""vLLM's KVCacheManager."""

import sys
from collections.abc import Mapping
from functools import partial

from kvproof import Rules, Target
from kvproof.targets.engines.vllm.tested import BLOCK_SIZES, ENGINE

_SOURCES = (
    "vllm.v1.core.kv_cache_manager",
    "vllm.v1.core.kv_cache_coordinator",
    "vllm.v1.core.single_type_kv_cache_manager",
    "vllm.v1.core.block_pool",
    "vllm.v1.core.kv_cache_utils",
)

missing = ENGINE.missing


def load(variant: str, options: Mapping[str, str]) -> Target:
    """Return the installed vLLM's manager as a Cache, or raise `UsageError`."""
    with ENGINE.loading():
        installed = ENGINE.installed_release()
        from kvproof.targets.engines.vllm.manager import VllmCache
        from kvproof.targets.engines.vllm.trial import try_release

        if not installed.is_tested:
            try_release(installed)
    rules = Rules(
        scope_fields=("lora", "lora_weights", "salt"),
        media=True,
        block_sizes=BLOCK_SIZES,
        layouts=installed.release.layouts,
        options=installed.release.contracts["cache"],
        clears_while_busy=True,
        aligns_state_chunks=True,
        keeps_checkpoints=("prompt",),
        frees_windows_at="next step",
        shared_pool=True,
        extra_blocks=1,  # The null block.
        live_requests_max=sys.maxsize,
        eviction_surplus=0,
    )
    return Target(
        cache=partial(VllmCache, installed.adapter),
        rules=rules,
        versions={"vLLM": installed.version},
        notices=installed.notices,
        sources=_SOURCES,
    )
