"""Build vLLM's own configs, so that only combinations which it accepts are ever run."""

from collections.abc import Mapping
from typing import Any

from vllm import config as configs

from kvproof import Config
from kvproof.targets.engines.vllm.core import models
from kvproof.targets.engines.vllm.core.layers import PAGE_BYTES, smallest_block

_AUTO_FIT = -1


def engine_config(config: Config, options: Mapping[str, Any], blocks: int) -> Any:
    """Return a `VllmConfig` for a pool of so many blocks. vLLM fits the longest request to it."""
    model = models.model_config(options["drafter"])
    model.original_max_model_len = _AUTO_FIT
    more = {}
    if options["drafts"]:
        is_gpu_ngram = options["drafter"] == "ngram" and options["async"]
        method = "ngram_gpu" if is_gpu_ngram else options["drafter"]
        more["speculative_config"] = models.speculative_config(method, options["drafts"])
    if options["max_loras"]:
        more["lora_config"] = configs.LoRAConfig(max_loras=options["max_loras"])
    if config.events:
        more["kv_events_config"] = configs.KVEventsConfig(
            enable_kv_cache_events=True, publisher="null"
        )
    if options["stats"]:
        more["observability_config"] = configs.ObservabilityConfig(
            kv_cache_metrics=True,
            kv_cache_metrics_sample=1,
            enable_logging_iteration_details=True,
            per_request_spec_decode_metrics="detailed" if options["drafts"] else "none",
        )
    return configs.VllmConfig(
        model_config=model,
        device_config=configs.DeviceConfig("cpu"),
        cache_config=_cache(config, options, blocks),
        scheduler_config=_scheduling(options),
        kv_transfer_config=_transfer(config, options),
        **more,
    )


def _cache(config: Config, options: Mapping[str, Any], blocks: int) -> Any:
    size = smallest_block(config, options)
    mamba: dict[str, Any] = {}
    if any(group.kind == "state" for group in config.groups):
        mamba["mamba_block_size"] = size
        mamba["enable_mamba_shared_prefix_checkpoint"] = options["shared_checkpoints"]
        if hasattr(configs.CacheConfig, "mamba_cache_mode"):  # Up to 0.34, a Mamba model sets it.
            mamba["mamba_cache_mode"] = "align"
    intervals = {"default": 0, "all": None, "sparse": 2 * config.block_size}
    return configs.CacheConfig(
        block_size=size,
        num_gpu_blocks_override=blocks + 1,  # Block 0 is the null block.
        enable_prefix_caching=True,
        enable_extensible_kv_cache=False,
        prefix_match_unit=options["hash_size"] or None,
        prefix_cache_retention_interval=intervals[options["retention"]],
        **mamba,
    )


def _scheduling(options: Mapping[str, Any]) -> Any:
    # Not every release has these, so each is passed only when it is asked for.
    more = {}
    if options["async_depth"] != 2:
        more["async_scheduling_depth"] = options["async_depth"]
    if options["cache_aware"]:
        more["cache_aware_admission_window"] = 4
    if options["loads_max"]:
        more["max_num_inflight_kv_loads"] = options["loads_max"]
    return configs.SchedulerConfig(
        max_model_len=models.LENGTH_MAX,
        is_encoder_decoder=False,
        max_num_seqs=options["running_max"],
        max_num_batched_tokens=options["token_budget"],
        long_prefill_token_threshold=options["long_prefill"],
        long_prefill_token_threshold_adaptive=options["adaptive_prefill"],
        scheduler_reserve_full_isl=options["reserve_whole_prompt"],
        watermark=options["watermark"] / 100,
        enable_chunked_prefill=True,
        disable_chunked_mm_input=options["whole_items"],
        policy=options["policy"],
        async_scheduling=options["async"],
        disable_hybrid_kv_cache_manager=False,
        **more,
    )


# Connectors.


def _transfer(config: Config, options: Mapping[str, Any]) -> Any:
    both = _outside_store(config, options), _offloading(config, options)
    connectors = [each for each in both if each]
    if not connectors:
        return None
    policy = "recompute" if options["connector"] == "none" else options["connector"]
    if len(connectors) == 1:
        return configs.KVTransferConfig(**connectors[0], kv_load_failure_policy=policy)
    return configs.KVTransferConfig(
        kv_connector="MultiConnector",
        kv_role="kv_both",
        kv_load_failure_policy=policy,
        kv_connector_extra_config={"connectors": connectors},
    )


def _outside_store(config: Config, options: Mapping[str, Any]) -> dict[str, Any] | None:
    loads, sends = options["connector"] != "none", options["sends"]
    if not loads and not sends:
        return None
    is_like_nixl = options["load_length"] == "any"
    has_windows = any(group.kind == "window" for group in config.groups)
    return {
        "kv_connector": "OutsideStore",
        "kv_connector_module_path": f"{__package__}.outside_store",
        "kv_role": "kv_both" if loads and sends else "kv_consumer" if loads else "kv_producer",
        "kv_connector_extra_config": {
            "whole_blocks": not is_like_nixl,
            # A load fills the same positions in every group, which would not do for a window.
            "divergent_hits": loads and is_like_nixl and not has_windows,
        },
    }


def _offloading(config: Config, options: Mapping[str, Any]) -> dict[str, Any] | None:
    blocks = config.host_blocks * len(config.groups)
    if options["offload"] == "native":
        chunk = options["offload_chunk"]
        name, extra = (
            "OffloadingConnector",
            {
                "cpu_bytes_to_use": max(blocks, chunk) * PAGE_BYTES,
                "blocks_per_chunk": chunk,
                "eviction_policy": options["offload_policy"],
                "offload_prompt_only": options["offload_prompt_only"],
                "store_threshold": options["offload_threshold"],
                "sync_load_budget_bytes": 2**30 if options["sync_loads"] else 0,
                "self_describing_kv_events": _describes_host_events(config, options),
            },
        )
    elif options["offload"] == "simple":
        name, extra = (
            "SimpleCPUOffloadConnector",
            {
                "cpu_bytes_to_use": (blocks + 1) * PAGE_BYTES,  # It has a null block too.
                "lazy_offload": options["lazy_offload"],
            },
        )
    else:
        return None
    return {"kv_connector": name, "kv_role": "kv_both", "kv_connector_extra_config": extra}


def _describes_host_events(config: Config, options: Mapping[str, Any]) -> bool:
    """Events with tokens name each block of a chunk, or each hash of a part of a block.

    They match the chunk's key only if that makes one.
    """
    has_states = any(group.kind == "state" for group in config.groups)
    stores_parts = has_states and options["hash_size"] > 0
    return config.events and options["offload_chunk"] == 1 and not stores_parts
