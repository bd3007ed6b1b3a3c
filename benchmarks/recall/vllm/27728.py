"""A LoRA request fills a block while KV events are on."""

import sys

from setup_core import EVENTS, listen, start
from setup_more import submit_with
from vllm.config import LoRAConfig
from vllm.lora.request import LoRARequest

engine = start(["full"], 4, length=64, kv_events_config=EVENTS, lora_config=LoRAConfig())
events = listen(engine)
submit_with(engine, "A", range(17), lora_request=LoRARequest("adapter", 7, "unread"))
try:
    engine.step()
except AttributeError as error:
    sys.exit(f"BUG: {error}")
assert events[0].lora_id == 7
