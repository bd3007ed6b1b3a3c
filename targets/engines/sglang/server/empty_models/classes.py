"""A class with no layers for each architecture that `models.py` names."""

import torch

_ARCHITECTURES = (
    "LlamaForCausalLM",
    "LlamaForCausalLMEagle",
    "Gemma3ForCausalLM",
    "Qwen3NextForCausalLM",
    "InklingForConditionalGeneration",
)

EntryClass = [type(name, (torch.nn.Module,), {}) for name in _ARCHITECTURES]
