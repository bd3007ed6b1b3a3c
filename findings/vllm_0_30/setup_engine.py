"""The cache manager of vLLM 0.30.0 or 0.24.0 on a CPU, with nothing of kvproof's."""

import torch
from vllm.sampling_params import SamplingParams
from vllm.utils.hashing import sha256
from vllm.v1 import kv_cache_interface as interface
from vllm.v1.core import kv_cache_utils
from vllm.v1.core.kv_cache_manager import KVCacheManager
from vllm.v1.request import Request

BLOCK = 16
kv_cache_utils.init_none_hash(sha256)


def tokens_reused(first_scope, second_scope):
    """Serve one prompt under two scopes, and return how many tokens the second reuses."""
    spec = interface.FullAttentionSpec(
        block_size=BLOCK, num_kv_heads=1, head_size=1, dtype=torch.half
    )
    pool = interface.KVCacheConfig(32, [], [interface.KVCacheGroupSpec(["layer"], spec)])
    manager = KVCacheManager(pool, 256, scheduler_block_size=BLOCK, hash_block_size=BLOCK)
    first = _new_request("A", first_scope)
    manager.allocate_slots(first, first.num_tokens)
    manager.free(first)
    manager.new_step_starts()
    return manager.get_computed_blocks(_new_request("B", second_scope))[1]


def _new_request(name, scope):
    hasher = kv_cache_utils.get_request_block_hasher(BLOCK, sha256)
    return Request(name, [1] * (BLOCK + 1), SamplingParams(), None, block_hasher=hasher, **scope)
