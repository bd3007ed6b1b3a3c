"""The configs of a model and of its drafter. Neither has weights, or even a class of vLLM's."""

import copy
import json
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import torch
from vllm import config as configs
from vllm.model_executor.models import interfaces, registry

from kvproof.kit import Swap, swapped

LENGTH_MAX = 2**15

_TINY_LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "vocab_size": 128,
    "max_position_embeddings": LENGTH_MAX,
}
_TINY_MTP_MODEL = {
    **_TINY_LLAMA,
    "architectures": ["MiMoForCausalLM"],
    "model_type": "qwen2",
    "num_key_value_heads": 2,
    "num_nextn_predict_layers": 1,
}


class _TextModel(torch.nn.Module, interfaces.SupportsLoRA):  # type: ignore[misc]
    """Has the methods by which vLLM knows a model that generates text."""

    def __init__(self, vllm_config: object, prefix: str = "") -> None: ...
    def embed_input_ids(self, input_ids: object) -> None: ...
    def forward(self, input_ids: object, positions: object) -> None: ...
    def compute_logits(self, hidden_states: object) -> None: ...


# vLLM would import each real class in a new process, which takes many seconds.
_ANY_CLASS_IS_A_TEXT_MODEL: list[Swap] = [
    (registry, "_try_inspect_model_cls", lambda *_: registry._ModelInfo.from_model_cls(_TextModel))
]


def model_config(drafter: str) -> Any:
    """Return a `ModelConfig` of the caller's own, since starting an engine changes it."""
    return copy.copy(_model(has_mtp_layer=drafter == "mtp"))


def speculative_config(method: str, drafts: int) -> Any:
    """Return a `SpeculativeConfig` of the caller's own."""
    return copy.copy(_speculation(method, drafts))


@cache
def _model(*, has_mtp_layer: bool) -> Any:
    folder = _folder(has_mtp_layer=has_mtp_layer).name
    with swapped(_ANY_CLASS_IS_A_TEXT_MODEL):
        return configs.ModelConfig(model=folder, skip_tokenizer_init=True, dtype="float32")


@cache
def _folder(*, has_mtp_layer: bool) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory()
    settings = _TINY_MTP_MODEL if has_mtp_layer else _TINY_LLAMA
    Path(folder.name, "config.json").write_text(json.dumps(settings))
    return folder


@cache
def _speculation(method: str, drafts: int) -> Any:
    if method.startswith("ngram"):
        return configs.SpeculativeConfig(method=method, num_speculative_tokens=drafts)
    target = _model(has_mtp_layer=method == "mtp")
    with swapped(_ANY_CLASS_IS_A_TEXT_MODEL):
        return configs.SpeculativeConfig(
            method=method,
            model=_folder(has_mtp_layer=False).name if method == "eagle" else None,
            num_speculative_tokens=drafts,
            target_model_config=target,
            target_parallel_config=configs.ParallelConfig(),
        )
