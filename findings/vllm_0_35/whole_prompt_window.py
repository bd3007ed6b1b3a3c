"""When all of a prompt is loaded, its last token is computed again, over the null block."""

import sys

from setup_engine import BLOCK, new_scheduler, step, submit
from vllm.v1.outputs import KVConnectorOutput

WINDOW, LENGTH = BLOCK, 3 * BLOCK - 1

scheduler = new_scheduler(12, 64, kind="window", connector=True)
scheduler.connector.get_num_new_matched_tokens = lambda request, hit: (LENGTH - hit, True)
submit(scheduler, "A", list(range(LENGTH)), max_tokens=1)
step(scheduler)
step(scheduler, KVConnectorOutput(finished_recving={"A"}))
(new,) = step(scheduler).scheduled_new_reqs
first_read = new.num_computed_tokens + 1 - WINDOW
if new.block_ids[0][first_read // BLOCK] == 0:
    sys.exit(f"BUG: it attends from position {first_read}, with the blocks {new.block_ids[0]}")
