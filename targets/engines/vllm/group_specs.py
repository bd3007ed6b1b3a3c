"""Describe a config's groups as vLLM did up to 0.34, with a spec class for each kind."""

from typing import Any

import torch
from vllm.v1 import kv_cache_interface as specs

from kvproof import Config, Group


def _spec(group: Group, size: int) -> Any:
    shape = {"block_size": size, "num_kv_heads": 1, "head_size": 1, "dtype": torch.float16}
    if group.kind == "state":
        return specs.MambaSpec(
            block_size=size, shapes=((1,),), dtypes=(torch.float16,), mamba_cache_mode="align"
        )
    if group.kind == "window":
        return specs.SlidingWindowSpec(**shape, sliding_window=group.window)
    return specs.FullAttentionSpec(**shape)


def one_pool(config: Config, **extra: object) -> Any:
    """Return a `KVCacheConfig` with one layer in each group and no tensors. It takes `extra`."""
    groups = [
        specs.KVCacheGroupSpec([f"layer{index}"], _spec(group, config.block_size))
        for index, group in enumerate(config.groups)
    ]
    return specs.KVCacheConfig(
        num_blocks=sum(config.capacities) + 1,  # Block 0 is the null block.
        kv_cache_tensors=[],
        kv_cache_groups=groups,
        **extra,
    )
