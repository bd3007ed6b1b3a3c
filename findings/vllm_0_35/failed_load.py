"""After a failed load, a window group's request computes over the null block."""

import sys

from setup_engine import BLOCK, new_scheduler, step, submit
from vllm.v1.outputs import KVConnectorOutput

scheduler = new_scheduler(12, 64, kind="window", connector=True)
submit(scheduler, "A", list(range(49)), max_tokens=1)
step(scheduler)
failed = set(scheduler.connector.loading)
step(scheduler, KVConnectorOutput(finished_recving={"A"}, invalid_block_ids=failed))
(new,) = step(scheduler).scheduled_new_reqs
first_read = max(new.num_computed_tokens + 1 - BLOCK, 0)
if 0 in new.block_ids[0][first_read // BLOCK :]:
    sys.exit(f"BUG: it attends from position {first_read}, with the blocks {new.block_ids[0]}")
