"""The calls of vLLM's scheduler on its manager that several releases share."""

from typing import Any

from vllm.v1.core.kv_cache_manager import KVCacheManager

from kvproof import Config
from kvproof.targets.engines.vllm import translate


def new_manager(cache_config: Any, config: Config, max_model_len: int) -> Any:
    """From 0.24: return an empty manager that hashes and schedules by the config's block size."""
    return KVCacheManager(
        kv_cache_config=cache_config,
        max_model_len=max_model_len,
        scheduler_block_size=config.block_size,
        hash_block_size=config.block_size,
        enable_kv_cache_events=config.events,
    )


def begin_step(manager: Any) -> None:
    """From 0.30: start the manager's step, and drain what the scheduler drains in each one.

    The scheduler also takes block copies, but only a hash size below the block size orders any.
    """
    manager.new_step_starts()
    manager.take_boundary_state_offloads()
    manager.take_new_block_ids()


def look_up(manager: Any, request: Any) -> tuple[Any, int]:
    """From 0.30: return the hit's blocks and length, and mark the request as the scheduler does."""
    blocks, hit, boundary = manager.get_computed_blocks(request)
    translate.update(request, shared_prefix_boundary=boundary)
    return blocks, hit


def look_up_unmarked(manager: Any, request: Any) -> tuple[Any, int]:
    """Up to 0.24: return the hit's blocks and length."""
    blocks, hit = manager.get_computed_blocks(request)
    return blocks, hit
