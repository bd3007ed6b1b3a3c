"""SGLang's real caches, with its real requests, pools and allocators."""

import logging
from collections.abc import Mapping
from functools import partial
from importlib.metadata import version

from kvproof.reference.target import Rules, Target
from kvproof.reference.vocabulary import Config, GroupKind
from kvproof.targets.engines.releases import Engine, try_every_call
from kvproof.targets.engines.stand_ins import stand_in_for

ENGINE = Engine("SGLang", "sglang", ("1.0.1",))
VARIANTS = {
    "": "SGLang's UnifiedRadixCache on its Rust core, as its server runs it.",
    "python": "SGLang's UnifiedRadixCache on its Python core.",
    "radix": "SGLang's older RadixCache.",
}

missing = ENGINE.missing


def load(variant: str, options: Mapping[str, str]) -> Target:
    layouts: tuple[tuple[GroupKind, ...], ...] = (("full",), ("full", "window"), ("full", "state"))
    with ENGINE.loading():
        # These look for the absent packages, and must not find the stand-ins.
        import torch._dynamo  # noqa: F401
        import transformers.modeling_utils  # noqa: F401

        stand_in_for("triton", "torchvision", "tvm_ffi", "compressed_tensors")
        from kvproof.targets.engines.sglang.cache import SglangCache

        logging.getLogger("sglang").setLevel(logging.CRITICAL)
        number, cache = version("sglang"), partial(SglangCache, variant or "rust")
        first = cache(Config(2, 8))
        if number not in ENGINE.tested:
            try_every_call(first)
    rules = Rules(
        scope_fields=("lora", "salt", "extra_key"),
        layouts=layouts[:1] if variant == "radix" else layouts,
        token_max=999_999,  # Larger ids stand for media.
        state_block_sizes=(1,),  # Larger pages need the extra buffer, which a kernel fills.
        publishes_at="release",
        frees_windows_at="release",
        headroom_blocks=2,
        extra_blocks=1,  # The padding page.
        states_per_request=2,
    )
    return Target(cache=cache, rules=rules, versions={"SGLang": number})
