"""SGLang's real caches, with its real requests, pools and allocators."""

from collections.abc import Mapping
from functools import partial

from kvproof import Rules, Target
from kvproof.targets.engines.releases import TRIAL_CONFIG, try_every_call
from kvproof.targets.engines.sglang.imports import prepare_imports
from kvproof.targets.engines.sglang.tested import ENGINE

VARIANTS = {
    "": "SGLang's UnifiedRadixCache on its Rust core, as its server runs it.",
    "python": "SGLang's UnifiedRadixCache on its Python core.",
    "radix": "SGLang's older RadixCache.",
}

# What each variant runs of `mem_cache`. The rest of it is for storage, kernels and single models.
_SHARED_CODE = ("allocation", "allocator", "base_prefix_cache", "common", "radix_cache")
_CODE_OF_VARIANT = {
    "": ("unified_radix_cache", "unified_cache.components", "rust_tree_core"),
    "python": ("unified_radix_cache", "unified_cache"),
    "radix": (),
}

missing = ENGINE.missing


def load(variant: str, options: Mapping[str, str]) -> Target:
    """Return the installed SGLang's cache, on the variant's core, or raise `UsageError`."""
    with ENGINE.loading():
        prepare_imports()
        installed = ENGINE.installed_release()
        from kvproof.targets.engines.sglang.pools import request_rows

        cache = partial(installed.adapter.SglangCache, variant or "rust")
        trial = cache(TRIAL_CONFIG)
        if not installed.is_tested:
            try_every_call(trial)
    rules = Rules(
        scope_fields=("lora", "salt", "extra_key"),
        layouts=(("full",),) if variant == "radix" else installed.release.layouts,
        options=installed.release.contracts["cache"],
        token_max=999_999,  # Larger ids stand for media.
        takes_arrays=True,
        block_sizes=(1, 2, 3, 4, 16, 64),
        state_block_sizes=(1,),  # Larger pages need the extra buffer, which a kernel fills.
        live_requests_max=request_rows,
        publishes_at="release",
        evicts_lru=True,
        renews_nodes=True,
        keeps_checkpoints=("request",),
        frees_windows_at="release",
        headroom_blocks=2,
        extra_blocks=1,  # The padding page.
        states_per_request=2,
    )
    modules = (*_SHARED_CODE, *_CODE_OF_VARIANT[variant])
    sources = tuple(f"sglang.srt.mem_cache.{module}" for module in modules)
    return Target(
        cache=cache,
        rules=rules,
        versions={"SGLang": installed.version},
        notices=installed.notices,
        sources=sources,
    )
