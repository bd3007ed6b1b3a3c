"""Build vLLM's own configs, so that only combinations which it accepts are ever run."""

import json
import tempfile
from bisect import bisect_left
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from vllm import config as configs

from kvproof.reference.vocabulary import Config
from kvproof.targets.engines.releases import Options

MODEL_LEN_MAX = 2**15
_TINY_LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "vocab_size": 128,
    "max_position_embeddings": MODEL_LEN_MAX,
}


@cache
def _model_config() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(_TINY_LLAMA))
        return configs.ModelConfig(model=folder, skip_tokenizer_init=True, dtype="float32")


def options_of(config: Config, drawn: Options) -> dict[str, Any]:
    """Return a value for every option that is drawn: the config's, or else the default."""
    options = {name: config.options.get(name, values[0]) for name, values in drawn.items()}
    # Drafts over a state need the model runner's own copies, which are not modelled.
    if any(group.kind == "state" for group in config.groups):
        options["drafts"] = 0
    return options


def requests_max(options: Mapping[str, Any]) -> int:
    """vLLM accepts no more running requests than a step has tokens."""
    return int(min(options["running_max"], options["token_budget"]))


def engine_config(config: Config, options: Mapping[str, Any], cache_config: Any) -> tuple[Any, int]:
    """Return the `VllmConfig`, and the longest sequence that vLLM would let this pool serve."""
    _model_config().max_model_len = MODEL_LEN_MAX
    engine = _validated(tuple(options.items()))
    # The engine too fills these in only once it has sized the pool.
    engine.cache_config.block_size = config.block_size
    engine.cache_config.num_gpu_blocks = cache_config.num_blocks

    def is_too_long(length: int) -> bool:
        engine.model_config.max_model_len = length
        needed = sum(
            group.max_allocated_blocks_per_request(engine) for group in cache_config.kv_cache_groups
        )
        return bool(needed >= cache_config.num_blocks)  # One of those is the null block.

    longest = bisect_left(range(1, MODEL_LEN_MAX + 1), x=True, key=is_too_long)
    engine.model_config.max_model_len = max(longest, 1)
    return engine, longest


@cache
def _validated(option_items: tuple[tuple[str, Any], ...]) -> Any:
    """Build a `VllmConfig` once for each set of options, since vLLM is slow to validate one."""
    options = dict(option_items)
    is_async, drafts, connector = options["async"], options["drafts"], options["connector"]
    speculative = transfer = None
    if drafts:
        speculative = configs.SpeculativeConfig(
            method="ngram_gpu" if is_async else "ngram", num_speculative_tokens=drafts
        )
    if connector != "none":
        transfer = configs.KVTransferConfig(
            kv_connector="OutsideStore",
            kv_connector_module_path="kvproof.targets.engines.vllm.connector",
            kv_role="kv_consumer",
            kv_load_failure_policy=connector,
        )
    return configs.VllmConfig(
        model_config=_model_config(),
        device_config=configs.DeviceConfig("cpu"),
        cache_config=configs.CacheConfig(enable_prefix_caching=True),
        scheduler_config=configs.SchedulerConfig(
            max_model_len=MODEL_LEN_MAX,
            is_encoder_decoder=False,
            max_num_seqs=requests_max(options),
            max_num_batched_tokens=options["token_budget"],
            long_prefill_token_threshold=options["long_prefill"],
            scheduler_reserve_full_isl=options["reserve_whole_prompt"],
            enable_chunked_prefill=True,
            policy=options["policy"],
            async_scheduling=is_async,
        ),
        speculative_config=speculative,
        kv_transfer_config=transfer,
    )
