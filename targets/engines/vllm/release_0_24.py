"""What is particular to vLLM 0.24: a `ManagerAdapter`."""

from typing import Any

from kvproof import Config
from kvproof.targets.engines.vllm import group_specs, manager_calls

REQUEST_ARGUMENTS: dict[str, object] = {}
EVENTS_NAME_GROUPS = True

look_up = manager_calls.look_up_unmarked


def build_manager(config: Config, max_model_len: int) -> Any:
    """Return an empty manager. This release takes its retention from the environment."""
    return manager_calls.new_manager(group_specs.one_pool(config), config, max_model_len)


def begin_step(manager: Any) -> None:
    """Start the manager's step. The scheduler drains the new blocks only if it zeroes them."""
    manager.new_step_starts()
    if manager.kv_cache_config.needs_kv_cache_zeroing:
        manager.take_new_block_ids()
