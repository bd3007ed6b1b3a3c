"""Too few blocks are reserved for a window that is being loaded, and later loads take them."""

import sys

from setup_engine import BLOCK, new_scheduler, step, submit
from vllm.v1.outputs import KVConnectorOutput

LOADED = {"A": 10 * BLOCK, "B": BLOCK, "C": BLOCK}

scheduler = new_scheduler(4, 256, kind="window", connector=True, max_num_batched_tokens=2 * BLOCK)
scheduler.connector.get_num_new_matched_tokens = lambda new, hit: (LOADED[new.request_id], True)
submit(scheduler, "A", [1] * 12 * BLOCK, max_tokens=1)
submit(scheduler, "B", [2] * (BLOCK + 1), max_tokens=1)
submit(scheduler, "C", [3] * (BLOCK + 1), max_tokens=1)
step(scheduler)
waiting = {name for name, request in scheduler.requests.items() if request.num_computed_tokens}
step(scheduler, KVConnectorOutput(finished_recving=waiting))
if not any(step(scheduler).total_num_scheduled_tokens for _ in range(1000)):
    sys.exit(f"BUG: {sorted(waiting)} are loaded, and none has run in 1000 steps")
