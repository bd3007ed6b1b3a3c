"""Turn a config and its options into the arguments of an SGLang server."""

import json
from collections.abc import Mapping
from typing import Any

from kvproof import Config
from kvproof.targets.engines.sglang.server import sizes
from kvproof.targets.engines.sglang.server.models import model_arguments, model_path
from kvproof.targets.engines.sglang.server.options import mamba_chunk

Arguments = dict[str, Any]

_ON_A_CPU: Arguments = {
    "device": "cpu",
    "skip_tokenizer_init": True,
    "attention_backend": "torch_native",
    "sampling_backend": "pytorch",
    "grammar_backend": "none",
    "disable_cuda_graph": True,
    "mem_fraction_static": 0.5,
    "random_seed": 0,
    "log_level": "critical",
}
_STORAGE_BACKEND = {
    "backend_name": "simulated",
    "module_path": "kvproof.targets.engines.sglang.server.storage",
    "class_name": "Storage",
    "interface_v1": 1,
    "prefetch_threshold": 1,  # SGLang raises it to one page.
    "prefetch_timeout_base": 0,
    "prefetch_timeout_per_ki_token": 0,
}


def server_arguments(config: Config, options: Mapping[str, Any]) -> Arguments:
    """Return the keywords of `ServerArgs`."""
    return {
        **_ON_A_CPU,
        **model_arguments(config),
        **_scheduling(config, options),
        **_pools(config, options),
        **_drafts(options),
        **_hicache(config, options),
        **_disaggregation(options),
    }


def _scheduling(config: Config, options: Mapping[str, Any]) -> Arguments:
    arguments = {
        "disable_overlap_schedule": not options["overlap"],
        "chunked_prefill_size": sizes.chunk(config, options) or -1,
        "enable_mixed_chunk": options["mixed_chunks"],
        "max_running_requests": options["running_max"],
        "schedule_policy": options["policy"],
        "enable_priority_scheduling": options["priorities"] != "off",
        "schedule_low_priority_values_first": options["priorities"] == "low_first",
        "priority_scheduling_preemption_threshold": 0,
        "retraction_policy": options["retraction"],
        "schedule_conservativeness": options["conservativeness"] / 100,
        "prefill_max_requests": options["prefills_max"] or None,
        "prefill_decode_interval": options["decode_interval"] or None,
        "min_free_slots_delay": options["free_slots_min"] or None,
        "enable_session_radix_cache": options["sessions"] == "radix",
        "enable_streaming_session": options["sessions"] == "streaming",
    }
    if options["max_loras"]:
        arguments |= {
            "enable_lora": True,
            "max_device_loras": options["max_loras"],
            "max_lora_rank": 1,
            "lora_target_modules": ["q_proj"],
        }
    return arguments


def _pools(config: Config, options: Mapping[str, Any]) -> Arguments:
    page, full_blocks = config.block_size, config.capacities[0]
    arguments: Arguments = {
        "page_size": page,
        "max_total_tokens": full_blocks * page,
        "context_length": sizes.context_length(config, options),
        "disable_radix_cache": not options["radix"],
        "radix_eviction_policy": options["eviction"],
    }
    if options["eviction"] == "tlru":
        arguments["radix_eviction_policy_config"] = {"threshold": 2 * page}
    for group, blocks in zip(config.groups, config.capacities, strict=True):
        if group.kind == "window":  # SGLang rounds the product down.
            arguments["swa_full_tokens_ratio"] = min(
                (blocks * page + 0.5) / (full_blocks * page), 1
            )
        elif group.kind == "state":
            arguments |= {
                "max_mamba_cache_size": blocks,
                "mamba_radix_cache_strategy": options["state_buffer"],
                "mamba_track_interval": _track_interval(config, options),
                "hybrid_cache_checkpoints_level": 3 if options["keeps_every_state"] else 2,
            }
    return arguments


def _track_interval(config: Config, options: Mapping[str, Any]) -> int:
    """A real one is 256 tokens, so that no two steps in a row reach the end of one."""
    least, chunk = max(3 * sizes.draft_tokens(options), 1), mamba_chunk(config)
    return least + -least % chunk


def _drafts(options: Mapping[str, Any]) -> Arguments:
    if not options["drafts"]:
        return {}
    return {
        "speculative_algorithm": "EAGLE",
        "speculative_draft_model_path": model_path("draft"),
        "speculative_num_steps": options["drafts"],
        "speculative_eagle_topk": 1,
        "speculative_num_draft_tokens": sizes.draft_tokens(options),
    }


def _hicache(config: Config, options: Mapping[str, Any]) -> Arguments:
    if not config.host_blocks:
        return {}
    device_blocks = config.capacities[0]
    host_blocks = config.host_blocks + (0 if options["small_host"] else device_blocks)
    arguments = {
        "enable_hierarchical_cache": True,
        "hicache_ratio": (host_blocks - 0.5) / device_blocks,  # It rounds down, and adds a page.
        "hicache_write_policy": options["write_policy"],
        "hicache_host_memory_mode": options["host_mode"],
    }
    if options["storage"]:
        arguments |= {
            "hicache_storage_backend": "dynamic",
            "hicache_storage_backend_extra_config": json.dumps(_STORAGE_BACKEND),
            "hicache_storage_prefetch_policy": options["prefetch"],
        }
    return arguments


def _disaggregation(options: Mapping[str, Any]) -> Arguments:
    if not options["decode_only"]:
        return {}
    return {
        "disaggregation_mode": "decode",
        "disaggregation_transfer_backend": "nixl",  # Unlike Mooncake, it starts nothing early.
        "disaggregation_decode_enable_radix_cache": options["decode_radix"],
        "disaggregation_decode_radix_cache_prompt_only": options["decode_prompt_only"],
        "disaggregation_decode_retraction_backup": options["decode_backup"],
        "num_reserved_decode_tokens": 1 + sizes.draft_tokens(options),
    }
