"""The config of a tiny model for each layout, and of its drafter. None has weights."""

import json
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from kvproof import Config
from kvproof.targets.engines.sglang.server.options import mamba_chunk

VOCABULARY = 4096
HIDDEN_SIZE = 8
LENGTH_MAX = 2**20

_TINY = {
    "hidden_size": HIDDEN_SIZE,
    "intermediate_size": HIDDEN_SIZE,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "head_dim": HIDDEN_SIZE,
    "num_hidden_layers": 2,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": LENGTH_MAX,
    "bos_token_id": None,
    "eos_token_id": None,
    "torch_dtype": "bfloat16",
}
_MODELS: dict[str, dict[str, Any]] = {
    "full": {"architectures": ["LlamaForCausalLM"], "model_type": "llama"},
    "draft": {
        "architectures": ["LlamaForCausalLMEagle"],
        "model_type": "llama",
        "num_hidden_layers": 1,
    },
    "full_window": {
        "architectures": ["Gemma3ForCausalLM"],
        "model_type": "gemma3_text",
        "layer_types": ["sliding_attention", "full_attention"],
    },
    "full_state": {
        "architectures": ["Qwen3NextForCausalLM"],
        "model_type": "qwen3_next",
        "full_attention_interval": 2,
        "linear_conv_kernel_dim": 2,
        "linear_key_head_dim": HIDDEN_SIZE,
        "linear_value_head_dim": HIDDEN_SIZE,
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 1,
        "num_experts": 2,
        "num_experts_per_tok": 1,
    },
    "full_window_state": {
        "architectures": ["InklingForConditionalGeneration"],
        "model_type": "inkling_model",
        "local_layer_ids": [0],
        "use_sconv": True,
    },
}


def model_arguments(config: Config) -> dict[str, str]:
    """Return the server's arguments that name the model of a config's layout."""
    changes: dict[str, int] = {}
    for group in config.groups:
        if group.kind == "window":
            changes["sliding_window"] = changes["sliding_window_size"] = group.window
        elif group.kind == "state":
            changes["mamba_chunk_size"] = mamba_chunk(config)
    return {
        "model_path": model_path("_".join(group.kind for group in config.groups)),
        "json_model_override_args": json.dumps(changes),
    }


def model_path(name: str) -> str:
    """Return the folder of a model's config."""
    return str(Path(_folder().name, name))


@cache
def _folder() -> "tempfile.TemporaryDirectory[str]":
    """It is made while SGLang loads, and so before any worker is forked."""
    folder = tempfile.TemporaryDirectory(prefix="kvproof-sglang-")
    for name, fields in _MODELS.items():
        Path(folder.name, name).mkdir()
        Path(folder.name, name, "config.json").write_text(json.dumps({**_TINY, **fields}))
    return folder
