"""What is particular to vLLM 0.30: a `ManagerAdapter`."""

from typing import Any

from kvproof import Config
from kvproof.targets.engines.vllm import group_specs, manager_calls

REQUEST_ARGUMENTS: dict[str, object] = {}
EVENTS_NAME_GROUPS = True

begin_step = manager_calls.begin_step
look_up = manager_calls.look_up


def build_manager(config: Config, max_model_len: int) -> Any:
    """Return an empty manager, with the retention that was drawn."""
    interval = None if config.options.get("retention") == "all" else 0
    pool = group_specs.one_pool(config, prefix_cache_retention_interval=interval)
    return manager_calls.new_manager(pool, config, max_model_len)
