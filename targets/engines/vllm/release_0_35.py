"""What is particular to vLLM 0.35: a `ManagerAdapter`."""

from typing import Any

import torch
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.kv_cache_interface import AttentionSpec, KVCacheConfig, KVCacheGroup, MambaSpec

from kvproof import Config, Group
from kvproof.targets.engines.vllm import manager_calls

REQUEST_ARGUMENTS: dict[str, object] = {}
EVENTS_NAME_GROUPS = True

begin_step = manager_calls.begin_step
look_up = manager_calls.look_up


def _group(index: int, group: Group, size: int) -> Any:
    spec = AttentionSpec(block_size=size, num_kv_heads=1, head_size=1, dtype=torch.float16)
    if group.kind == "state":
        spec = MambaSpec(block_size=size, shapes=((1,),), dtypes=(torch.float16,))
        policy = managers.MambaManager.config(enable_prefix_caching=True)
    elif group.kind == "window":
        policy = managers.SlidingWindowManager.config(sliding_window=group.window)
    else:
        policy = managers.FullAttentionManager.config()
    return KVCacheGroup({f"layer{index}": spec}, policy, size)


def _cache_config(config: Config) -> Any:
    """Describe one pool for all the groups, with one layer in each and no tensors."""
    return KVCacheConfig(
        num_blocks=sum(config.capacities) + 1,  # Block 0 is the null block.
        kv_cache_tensors=[],
        kv_cache_groups=[
            _group(i, group, config.block_size) for i, group in enumerate(config.groups)
        ],
        prefix_cache_retention_interval=None if config.options.get("retention") == "all" else 0,
    )


def build_manager(config: Config, max_model_len: int) -> Any:
    """Return an empty manager that hashes and schedules by the config's block size."""
    return manager_calls.new_manager(_cache_config(config), config, max_model_len)
