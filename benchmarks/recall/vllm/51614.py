"""With hashes of 4 tokens, the CPU announces a block of 16 tokens as four blocks."""

import sys

from setup_core import EVENTS, listen, offloading, run_until_idle, start, submit

connector = offloading("OffloadingConnector", cpu_blocks=100, self_describing_kv_events=True)
options = {"kv_transfer_config": connector, "kv_events_config": EVENTS}
engine = start(["full", "window"], 20, length=64, cache={"prefix_match_unit": 4}, **options)
events = listen(engine)
submit(engine, "A", range(17))
assert run_until_idle(engine)
(stored,) = [event for event in events if event.medium == "CPU" and event.group_idx == 0]
if stored.block_size != 16:
    sys.exit(f"BUG: one block is announced as {len(stored.block_hashes)} of {stored.block_size}")
