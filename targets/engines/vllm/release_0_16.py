"""What is particular to vLLM 0.16: a `ManagerAdapter`."""

from typing import Any

import torch
import torch._inductor.compile_fx  # vLLM 0.16 patches this module, and expects it to be loaded.
from vllm.v1 import kv_cache_interface as specs
from vllm.v1.core.kv_cache_manager import KVCacheManager

from kvproof.reference.vocabulary import Config, Group

REQUEST_ARGUMENTS = {"eos_token_id": None}
EVENTS_NAME_GROUPS = False


def _spec(group: Group, size: int) -> Any:
    shape = {"block_size": size, "num_kv_heads": 1, "head_size": 1, "dtype": torch.float16}
    if group.kind == "state":
        return specs.MambaSpec(size, ((1,),), (torch.float16,), mamba_cache_mode="align")
    if group.kind == "window":
        return specs.SlidingWindowSpec(**shape, sliding_window=group.window)
    return specs.FullAttentionSpec(**shape)


def build_manager(config: Config, max_model_len: int) -> Any:
    """Return an empty manager, with one layer in each group and no tensors."""
    size = config.block_size
    groups = [
        specs.KVCacheGroupSpec([f"layer{index}"], _spec(group, size))
        for index, group in enumerate(config.groups)
    ]
    cache_config = specs.KVCacheConfig(
        num_blocks=sum(config.capacities) + 1,  # Block 0 is the null block.
        kv_cache_tensors=[],
        kv_cache_groups=groups,
    )
    return KVCacheManager(cache_config, max_model_len, size, enable_kv_cache_events=config.events)


def begin_step(manager: Any) -> None:
    """This release's manager does not know of steps."""


def look_up(manager: Any, request: Any) -> tuple[Any, int]:
    """Return the blocks of the request's hit, and its length in tokens."""
    blocks, hit = manager.get_computed_blocks(request)
    return blocks, hit
