"""What is drawn of an SGLang deployment, and which of it applies to one config."""

from collections.abc import Mapping
from typing import Any

from kvproof import Config
from kvproof.kit import FlagEffect, GroupKind
from kvproof.targets.engines.blocks import blocks_needed
from kvproof.targets.engines.drawn_options import Option, refuse_small_numbers, refuse_wrong_text
from kvproof.targets.engines.releases import Options

_POLICIES = (
    "lpm",
    "dfs-weight",
    "lof",
    "random",
    "routing-key",
    "hrrn",
    "shortest-prefill-first",
    "uniboost",
)
_EVICTION_POLICIES = ("lfu", "slru", "priority", "tlru", "joint_lru", "state_cost")
_REAL_MAMBA_CHUNK = 64
_SMALL_MAMBA_CHUNK = 4

_OPTIONS = {
    # Scheduling.
    "overlap": Option((True, True, False), "the overlap scheduler"),
    "cuda_graphs": Option(
        (True, True, False), "CUDA graphs, so the scheduler need not wait for a step"
    ),
    "chunk": Option(
        (2048, 4, 8, 8, 16, 128, 0), "chunked_prefill_size, rounded up to its grid; 0 for none"
    ),
    "mixed_chunks": Option((False, True), "enable_mixed_chunk"),
    "exact_chunks": Option((False, False, True), "a chunk may end inside a page, as on AMD gfx95"),
    "running_max": Option((8, 2, 4, 256), "max_running_requests"),
    "policy": Option((*6 * ["fcfs"], *_POLICIES), "schedule_policy"),
    "long_queue": Option((128, 2), "the waiting requests past which a policy looks fewer up"),
    "priorities": Option(
        ("off", "off", "high_first", "low_first"), "priority scheduling, under fcfs or lof"
    ),
    "retraction": Option(("length", "priority"), "retraction_policy, with priorities"),
    "conservativeness": Option((100, 30, 1), "schedule_conservativeness, as a percentage"),
    "retract_every": Option((0, 0, 0, 2, 5), "SGLang's test of retraction, every so many steps"),
    "prefills_max": Option((0, 0, 0, 1), "prefill_max_requests, or 0 for no limit"),
    "decode_interval": Option((0, 0, 0, 2), "prefill_decode_interval"),
    "free_slots_min": Option((0, 0, 0, 2), "min_free_slots_delay, or 0 for none"),
    "max_loras": Option((0, 0, 1, 2), "max_device_loras, or 0 for no limit"),
    "pause_mode": Option(("in_place", "retract"), "how a pause keeps requests"),
    "long_context": Option((False, False, True), "a context length that the pool cannot hold"),
    "sessions": Option(
        ("none", "none", "radix", "plain", "streaming"), "what the flag `session` asks for"
    ),
    "drafts": Option((0, 0, 0, 1, 3), "EAGLE's speculative_num_steps, with a top-k of 1"),
    # The tree.
    "core": Option(("rust", "python"), "the tree core"),
    "radix": Option((*11 * [True], False), "the radix cache; off only with no host tier"),
    "eviction": Option((*8 * ["lru"], *_EVICTION_POLICIES), "radix_eviction_policy"),
    "window_interval": Option((1, 4), "SGLANG_SWA_EVICTION_INTERVAL"),
    "releases_window": Option((False, False, True), "SGLANG_OPT_RELEASE_PREFILL_SWA"),
    "state_buffer": Option(
        ("extra_buffer", "extra_buffer", "extra_buffer_lazy", "no_buffer"),
        "mamba_radix_cache_strategy; no_buffer needs pages of 1, and turns overlap off",
    ),
    "releases_state": Option((False, False, True), "SGLANG_OPT_MAMBA_SKIP_DECODE_LOCK"),
    "keeps_every_state": Option((False, True), "hybrid_cache_checkpoints_level 3, and not 2"),
    # HiCache, in the cases that have a host tier.
    "write_policy": Option(
        (*3 * ["write_through"], *2 * ["write_back"], "write_through_selective"),
        "hicache_write_policy",
    ),
    "small_host": Option(
        (*5 * [False], True), "the host has only the config's blocks, and no copy of the device's"
    ),
    "short_loads": Option((False, True, True), "a host hit of under 10 tokens is loaded too"),
    "host_states": Option((False, False, True), "SGLANG_OPT_MAMBA_HOST_ONLY_CHECKPOINT"),
    # Its storage, in those that have a disk tier too.
    "storage": Option((False, *7 * [True]), "a storage backend"),
    "prefetch": Option(
        ("wait_complete", "wait_complete", "best_effort", "timeout"),
        "hicache_storage_prefetch_policy; the timeout is one turn",
    ),
    "host_mode": Option(("cache", "cache", "buffer_only"), "hicache_host_memory_mode"),
    # Disaggregation.
    "decode_only": Option((*3 * [False], True), "disaggregation_mode decode"),
    "decode_radix": Option((False, True, True), "disaggregation_decode_enable_radix_cache"),
    "decode_prompt_only": Option((False, True), "disaggregation_decode_radix_cache_prompt_only"),
    "decode_no_states": Option((False, True), "SGLANG_DECODE_STATE_FREE_RADIX"),
    "decode_backup": Option(
        ("cpu_tensor", "cpu_tensor", "host_pool"), "disaggregation_decode_retraction_backup"
    ),
}

_LEAST = {"running_max": 1, "conservativeness": 1, "window_interval": 1, "long_queue": 1}

MEANINGS: Mapping[str, str] = {name: option.meaning for name, option in _OPTIONS.items()}
DRAWN: Options = {name: option.values for name, option in _OPTIONS.items()}

FLAGS: Mapping[str, FlagEffect] = {
    "ignore_eos": "ignores stop",
    "prefill_only": "no output",
    "logprobs": "none",  # No batch with one is mixed.
    "prompt_logprobs": "no hit",
    "routing_key": "none",
    "session": "none",
    "shared_history": "none",  # Of a streaming session.
}


def check_numbers(options: Mapping[str, Any]) -> None:
    """Raise `UsageError` for a number that no case can run with. It was pinned, or written."""
    refuse_small_numbers(options, _LEAST)


def has_group(config: Config, kind: GroupKind) -> bool:
    """Say whether the model has layers of this kind."""
    return any(group.kind == kind for group in config.groups)


def mamba_chunk(config: Config) -> int:
    """Return the tokens between the states that a prefill can keep. Small pages scale it down."""
    return _SMALL_MAMBA_CHUNK if config.block_size <= _SMALL_MAMBA_CHUNK else _REAL_MAMBA_CHUNK


def options_in_effect(config: Config) -> dict[str, Any]:
    """Return a value for every option. One that SGLang would refuse here has its default."""
    refuse_wrong_text(config.options, _OPTIONS)
    defaults: dict[str, Any] = {name: option.values[0] for name, option in _OPTIONS.items()}
    options = {**defaults, **config.options}
    has_states, has_windows = has_group(config, "state"), has_group(config, "window")

    def unless(does_apply: object, *names: str) -> None:
        if not does_apply:
            options.update({name: defaults[name] for name in names})

    # Each line may depend on what those above it have settled.
    unless(not (has_windows and config.host_blocks), "decode_only")
    unless(options["decode_only"] and not (has_windows and has_states), "decode_radix")
    unless(options["decode_only"], "decode_backup")
    unless(not options["decode_only"], "sessions", "mixed_chunks", "radix")
    if options["decode_only"]:
        options["decode_radix"] |= config.host_blocks > 0
        options["radix"] = options["decode_radix"]
    unless(options["decode_radix"], "decode_prompt_only")
    unless(not config.host_blocks, "radix")
    unless(options["radix"] or options["policy"] != "shortest-prefill-first", "policy")
    unless(options["policy"] in ("fcfs", "lof"), "priorities")
    unless(options["priorities"] != "off", "retraction")
    unless(options["priorities"] == "off" and not has_states, "decode_backup")
    unless(options["chunk"], "mixed_chunks")
    unless(options["chunk"] and config.block_size > 1, "exact_chunks")
    unless(options["radix"], "sessions", "eviction", "state_buffer")
    if options["eviction"] in ("joint_lru", "state_cost"):
        unless(options["sessions"] != "radix", "eviction")
    unless(config.host_blocks, "write_policy", "small_host", "short_loads")
    unless(config.host_blocks and config.disk_blocks and not options["decode_only"], "storage")
    unless(options["storage"], "prefetch", "host_mode")
    unless(not options["small_host"] and _holds_two_windows(config), "host_mode")
    if options["host_mode"] == "buffer_only":  # SGLang turns write_back into write_through.
        unless(options["write_policy"] != "write_back", "write_policy")
    unless(has_windows, "window_interval")
    unless(has_windows and options["radix"], "releases_window")
    # SGLang raises by design if every state of a small host is in use.
    unless(has_states and config.host_blocks and not options["small_host"], "host_states")
    unless(has_states and options["radix"], "releases_state")
    unless(has_states and options["decode_radix"] and not config.host_blocks, "decode_no_states")
    unless(has_states, "state_buffer", "keeps_every_state")
    if options["state_buffer"] == "no_buffer":
        unless(config.block_size == 1, "state_buffer")
    if options["state_buffer"] == "extra_buffer_lazy":
        unless(options["overlap"] and not options["decode_only"], "state_buffer")
    options["overlap"] &= options["state_buffer"] != "no_buffer"
    return options


def _holds_two_windows(config: Config) -> bool:
    """A host that is only a buffer needs that: one to write from, and one to read into."""
    pools = zip(config.groups, config.capacities, strict=True)
    return all(2 * blocks_needed(each.window, config.block_size) <= size for each, size in pools)
