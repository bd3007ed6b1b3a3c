"""vLLM 0.16.0's cache manager on a CPU, with nothing of kvproof's."""

import torch
import torch._inductor.compile_fx  # vLLM 0.16 expects this to be loaded.
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
from vllm.sampling_params import SamplingParams
from vllm.utils.hashing import sha256
from vllm.v1 import kv_cache_interface as interface
from vllm.v1.core import kv_cache_utils
from vllm.v1.core.kv_cache_manager import KVCacheManager
from vllm.v1.request import Request

BLOCK = 16
kv_cache_utils.init_none_hash(sha256)


def new_manager(with_state=False):
    specs = [
        interface.FullAttentionSpec(block_size=BLOCK, num_kv_heads=1, head_size=1, dtype=torch.half)
    ]
    if with_state:
        specs.append(interface.MambaSpec(BLOCK, ((1,),), (torch.half,), mamba_cache_mode="align"))
    groups = [interface.KVCacheGroupSpec([f"layer{i}"], spec) for i, spec in enumerate(specs)]
    return KVCacheManager(interface.KVCacheConfig(32, [], groups), 256, BLOCK)


def new_request(name, length, image=None, **options):
    """`image` is an offset and a length."""
    if image:
        options["mm_features"] = [
            MultiModalFeatureSpec(None, "image", "i", PlaceholderRange(*image))
        ]
    hasher = kv_cache_utils.get_request_block_hasher(BLOCK, sha256)
    return Request(name, [1] * length, SamplingParams(), None, None, block_hasher=hasher, **options)


def admit(manager, request):
    """Return the number of tokens reused."""
    blocks, hit = manager.get_computed_blocks(request)
    granted = manager.allocate_slots(request, request.num_tokens - hit, hit, blocks)
    request.num_computed_tokens = request.num_tokens
    return hit if granted else None
