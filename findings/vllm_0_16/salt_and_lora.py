"""A cache salt hits the cache of the LoRA adapter with that name."""

import sys

from setup_engine import admit, new_manager, new_request
from vllm.lora.request import LoRARequest

manager = new_manager()
admit(manager, new_request("A", 17, lora_request=LoRARequest("x", 1, "/adapters/x")))
if hit := admit(manager, new_request("B", 17, cache_salt="x")):
    sys.exit(f"BUG: the base model reuses {hit} tokens of the adapter's")
