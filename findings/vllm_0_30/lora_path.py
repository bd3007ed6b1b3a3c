"""Two adapters with one name and different weights share KV."""

import sys

from setup_engine import tokens_reused
from vllm.lora.request import LoRARequest

old, new = LoRARequest("x", 1, "/adapters/old"), LoRARequest("x", 2, "/adapters/new")
if hit := tokens_reused({"lora_request": old}, {"lora_request": new}):
    sys.exit(f"BUG: the new adapter reuses {hit} tokens of the old one's")
