"""A cache salt hits the cache of the LoRA adapter with that name."""

import sys

from setup_engine import tokens_reused
from vllm.lora.request import LoRARequest

if hit := tokens_reused({"lora_request": LoRARequest("x", 1, "/adapters/x")}, {"cache_salt": "x"}):
    sys.exit(f"BUG: the base model reuses {hit} tokens of the adapter's")
