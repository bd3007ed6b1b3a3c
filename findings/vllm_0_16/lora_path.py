"""Two adapters with one name and different weights share KV."""

import sys

from setup_engine import admit, new_manager, new_request
from vllm.lora.request import LoRARequest

manager = new_manager()
admit(manager, new_request("A", 17, lora_request=LoRARequest("x", 1, "/adapters/old")))
if hit := admit(manager, new_request("B", 17, lora_request=LoRARequest("x", 2, "/adapters/new"))):
    sys.exit(f"BUG: the new adapter reuses {hit} tokens of the old one's")
