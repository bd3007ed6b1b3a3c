"""B loads 4 tokens, runs to a checkpoint at 12 in the same block, and then copies that block."""

import sys

from setup_core import offloading, start, step, submit
from setup_more import admission, leave_on_the_cpu

options = {"kv_transfer_config": offloading("OffloadingConnector", cpu_blocks=100)}
engine = start(["full", "state"], 20, length=64, cache={"prefix_match_unit": 4}, **options)
leave_on_the_cpu(engine, range(6))
submit(engine, "B", range(14), max_tokens=8)
while not step(engine).scheduled_new_reqs:
    pass
assert admission(engine, "B").num_computed_tokens == 4
(added,) = step(engine).scheduled_cached_reqs.new_block_ids
workers = admission(engine, "B").block_ids[1] + (added[1] if added else [])
schedulers = engine.scheduler.kv_cache_manager.get_block_ids("B")[1]
if workers != schedulers:
    sys.exit(f"BUG: B's states are {workers} to the worker, and {schedulers} to the scheduler")
