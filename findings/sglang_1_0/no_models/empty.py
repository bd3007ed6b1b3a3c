import torch

NAMES = ("LlamaForCausalLM", "LlamaForCausalLMEagle", "Gemma3ForCausalLM", "Qwen3NextForCausalLM")
EntryClass = [type(name, (torch.nn.Module,), {}) for name in NAMES]
