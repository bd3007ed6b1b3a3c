"""vLLM's KVCacheManager."""

import sys
from collections.abc import Mapping
from functools import partial

from kvproof.reference.target import Rules, Target
from kvproof.targets.engines.releases import TRIAL_CONFIG, try_every_call
from kvproof.targets.engines.vllm.tested import BLOCK_SIZES, ENGINE

missing = ENGINE.missing


def load(variant: str, options: Mapping[str, str]) -> Target:
    """Return the installed vLLM's manager as a Cache, or raise `UsageError`."""
    with ENGINE.loading():
        installed = ENGINE.installed_release()
        from kvproof.targets.engines.vllm.manager import VllmCache

        cache = partial(VllmCache, installed.adapter)
        if not installed.is_tested:
            try_every_call(cache(TRIAL_CONFIG))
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
    return Target(cache=cache, rules=rules, versions={"vLLM": installed.version})
