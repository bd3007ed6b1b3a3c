"""A block that left a window and was reused is announced on the CPU with its old tokens."""

import sys

from setup_core import EVENTS, listen, offloading, run_until_idle, start, submit
from vllm.distributed.kv_events import BlockStored

connector = offloading("SimpleCPUOffloadConnector", cpu_blocks=4)
kinds = ["full", "window", "state"]
engine = start(kinds, 100, length=64, kv_transfer_config=connector, kv_events_config=EVENTS)
events = listen(engine)
submit(engine, "A", range(100, 147), max_tokens=2)
run_until_idle(engine)

on_the_gpu = {}
for event in events:
    if isinstance(event, BlockStored) and event.group_idx == 0:
        for at, key in enumerate(event.block_hashes):
            tokens = event.token_ids[16 * at : 16 * (at + 1)]
            if on_the_gpu.setdefault(key, tokens) != tokens:
                sys.exit(
                    f"BUG: one block starts with token {on_the_gpu[key][0]} on the GPU,"
                    f" and with {tokens[0]} on the {event.medium}"
                )
