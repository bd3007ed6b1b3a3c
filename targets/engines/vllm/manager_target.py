"""vLLM's KVCacheManager."""

from collections.abc import Mapping
from functools import partial

from kvproof.reference.target import Rules, Target
from kvproof.reference.vocabulary import Config
from kvproof.targets.engines.releases import try_every_call
from kvproof.targets.engines.vllm import ENGINE, installed_release

missing = ENGINE.missing


def load(variant: str, options: Mapping[str, str]) -> Target:
    with ENGINE.loading():
        number, release = installed_release()
        from kvproof.targets.engines.vllm.manager import VllmCache

        cache = partial(VllmCache, release)
        if number not in ENGINE.tested:
            try_every_call(cache(Config(2, 8)))
    rules = Rules(
        scope_fields=("lora", "lora_weights", "salt"),
        media=True,
        layouts=release.LAYOUTS,
        options=release.OPTIONS,
        clears_while_busy=True,
        aligns_state_chunks=True,
        frees_windows_at="next step",
        shared_pool=True,
        extra_blocks=1,  # The null block.
    )
    return Target(cache=cache, rules=rules, versions={"vLLM": number})
