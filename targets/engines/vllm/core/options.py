"""What is drawn of a vLLM deployment, and which of it applies to one config."""

from collections.abc import Mapping
from typing import Any

from kvproof import Config
from kvproof.kit import FlagEffect, UsageError
from kvproof.targets.engines.drawn_options import Option, refuse_small_numbers, refuse_wrong_text
from kvproof.targets.engines.releases import Options

_RARELY_TRUE = (False, False, False, True)


_OPTIONS = {
    # Scheduling.
    "token_budget": Option((64, 4, 6, 9, 2048), "max_num_batched_tokens"),
    "running_max": Option((4, 4, 512), "max_num_seqs"),
    "long_prefill": Option((0, 0, 2, 5), "long_prefill_token_threshold"),
    "adaptive_prefill": Option(_RARELY_TRUE, "long_prefill_token_threshold_adaptive"),
    "policy": Option(("fcfs", "priority"), "the scheduling policy"),
    "coarse_clock": Option(
        (False, True), "requests that come between two steps arrive at one time"
    ),
    "async": Option((False, True), "async_scheduling"),
    "async_depth": Option((2, 2, 3, 4), "async_scheduling_depth"),
    "reserve_whole_prompt": Option((True, False), "scheduler_reserve_full_isl"),
    "watermark": Option((0, 0, 0, 25), "watermark, as a percentage of the pool"),
    "cache_aware": Option(_RARELY_TRUE, "a cache_aware_admission_window of 4, under fcfs"),
    "max_loras": Option((0, 0, 1, 2), "max_loras, or 0 for no limit"),
    "largest_item": Option((2048, 3, 8), "tokens of media, which size the encoder's cache"),
    "whole_items": Option(
        (False, True), "disable_chunked_mm_input; not with Mamba, or an item that no step holds"
    ),
    "stats": Option(_RARELY_TRUE, "statistics, iteration details and KV cache metrics"),
    "finished_set": Option(_RARELY_TRUE, "include_finished_set, as with data parallelism"),
    # Speculative decoding.
    "drafts": Option((0, 0, 1, 3), "num_speculative_tokens; with Mamba, below the block size"),
    "drafter": Option(("ngram", "eagle", "mtp"), "the method; ngram if no group is attention"),
    # The layout.
    "retention": Option(
        ("default", "all", "default", "all", "sparse"),
        "prefix_cache_retention_interval: 0, None, or two blocks",
    ),
    "hash_size": Option(
        (0, 1, 1, 2), "prefix_match_unit, with Mamba, or with a window and offloading; 0 for none"
    ),
    "shared_checkpoints": Option((False, True), "enable_mamba_shared_prefix_checkpoint"),
    "inner_checkpoints": Option(
        (False, True), "Mamba layers that keep a state inside a prefill step"
    ),
    "fp8_group": Option(
        ("none", "full", "window"), "the attention in FP8, whose blocks are twice the others' size"
    ),
    # An outside store, as in disaggregated serving.
    "connector": Option(
        ("none", "recompute", "fail"), "a connector that loads, by its kv_load_failure_policy"
    ),
    "load_length": Option(
        ("blocks", "any"), "whole blocks, or as NIXL: any length up to the whole prompt"
    ),
    "loads_max": Option((0, 0, 0, 1), "max_num_inflight_kv_loads, or 0 for no limit"),
    "sends": Option(_RARELY_TRUE, "a connector that holds a request's blocks until they are sent"),
    # Offloading, in the cases that have a host tier.
    "offload": Option(
        ("none", *("native", "simple") * 4), "OffloadingConnector, or SimpleCPUOffloadConnector"
    ),
    "offload_policy": Option(("lru", "arc"), "native: eviction_policy"),
    "offload_chunk": Option((1, 1, 2), "native: blocks_per_chunk"),
    "offload_prompt_only": Option((True, False), "native: offload_prompt_only"),
    "offload_threshold": Option((0, 0, 0, 2), "native: store_threshold"),
    "sync_loads": Option((False, False, True), "native: a large sync_load_budget_bytes"),
    "lazy_offload": Option((False, False, True), "simple: lazy_offload"),
}

_LEAST = {
    "token_budget": 1,
    "running_max": 1,
    "async_depth": 2,
    "largest_item": 1,
    "offload_chunk": 1,
}

MEANINGS: Mapping[str, str] = {name: option.meaning for name, option in _OPTIONS.items()}

FLAGS: Mapping[str, FlagEffect] = {
    "skips_cache": "no hit",  # skip_reading_prefix_cache, as with prompt logprobs.
    "loads_half": "none",  # max_load_tokens, for OffloadingConnector.
    "offloads_half": "none",  # max_offload_tokens, likewise.
}


def drawn_options(*, without: tuple[str, ...] = ()) -> Options:
    """Return each option's values, leaving out those that a release lacks."""
    return {name: option.values for name, option in _OPTIONS.items() if name not in without}


def check_numbers(options: Mapping[str, Any], block_sizes: tuple[int, ...]) -> None:
    """Raise `UsageError` for a number that no case can run with. It was pinned, or written."""
    refuse_small_numbers(options, _LEAST)
    if options.get("watermark", 0) >= 100:
        raise UsageError("the option watermark is a percentage, and must be below 100")
    unit = options.get("hash_size")
    if unit and not any(size > unit and size % unit == 0 for size in block_sizes):
        raise UsageError(
            f"the option hash_size is {unit}, and must divide a larger block size of {block_sizes}"
        )


def options_in_effect(config: Config) -> dict[str, Any]:
    """Return a value for every option. One that vLLM would refuse here has its default."""
    refuse_wrong_text(config.options, _OPTIONS)
    defaults: dict[str, Any] = {name: option.values[0] for name, option in _OPTIONS.items()}
    options = {**defaults, **config.options}
    kinds, size = {group.kind for group in config.groups}, config.block_size
    divides_blocks = options["hash_size"] > 0 and size % options["hash_size"] == 0
    offloads = config.host_blocks > 0 and options["offload"] != "none"
    mixes_sizes = kinds == {"full", "window"} and size % 2 == 0 and options["fp8_group"] != "none"
    # With no Mamba group, only a connector has a use for hashes that are finer than blocks.
    uses_fine_hashes = kinds == {"full", "state"} or (
        kinds == {"full", "window"} and offloads and not mixes_sizes
    )
    applies = {
        "async_depth": options["async"],
        "whole_items": "state" not in kinds and options["largest_item"] <= options["token_budget"],
        "drafter": kinds != {"state"},
        "retention": options["retention"] != "sparse" or kinds != {"full"},
        "hash_size": uses_fine_hashes and divides_blocks and options["hash_size"] < size,
        "inner_checkpoints": "state" in kinds,
        "fp8_group": mixes_sizes,
        "offload": offloads and (options["offload"] != "simple" or "full" in kinds),
    }
    options.update({name: defaults[name] for name, does_apply in applies.items() if not does_apply})
    if "state" in kinds:  # A real Mamba block holds hundreds of tokens.
        options["drafts"] = min(options["drafts"], size - 1)
    if not options["drafts"]:
        options["drafter"] = defaults["drafter"]
    # vLLM accepts no more running requests than a step has tokens.
    options["running_max"] = min(options["running_max"], options["token_budget"])
    return options
