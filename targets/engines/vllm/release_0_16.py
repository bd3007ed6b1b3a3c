"""What is particular to vLLM 0.16: a `ManagerAdapter`."""

from typing import Any

import torch._inductor.compile_fx  # noqa: F401  # vLLM 0.16 patches it, and expects it loaded.
from vllm.v1.core.kv_cache_manager import KVCacheManager

from kvproof import Config
from kvproof.targets.engines.vllm import group_specs, manager_calls

REQUEST_ARGUMENTS = {"eos_token_id": None}
EVENTS_NAME_GROUPS = False

look_up = manager_calls.look_up_unmarked


def build_manager(config: Config, max_model_len: int) -> Any:
    """Return an empty manager that hashes by the config's block size."""
    return KVCacheManager(
        kv_cache_config=group_specs.one_pool(config),
        max_model_len=max_model_len,
        hash_block_size=config.block_size,
        enable_kv_cache_events=config.events,
    )


def begin_step(manager: Any) -> None:
    """This release's manager does not know of steps."""
