"""After a failed load, a request's next load must leave room for that same request."""

import sys

from setup_engine import BLOCK, new_scheduler, step, submit
from vllm.v1.outputs import KVConnectorOutput

scheduler = new_scheduler(6, 96, connector=True)
scheduler.connector.get_num_new_matched_tokens = lambda request, hit: (3 * BLOCK - hit, True)
submit(scheduler, "A", list(range(3 * BLOCK + 1)), max_tokens=1)
step(scheduler)
failed = set(scheduler.connector.loading)
step(scheduler, KVConnectorOutput(finished_recving={"A"}, invalid_block_ids=failed))
for _ in range(1000):
    step(scheduler)
free = scheduler.kv_cache_manager.block_pool.get_num_free_blocks()
if scheduler.requests["A"].status.name == "WAITING":
    sys.exit(f"BUG: A needs 4 blocks and {free} are free, but it has waited for 1000 steps")
