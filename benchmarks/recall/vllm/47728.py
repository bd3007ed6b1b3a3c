"""A's window moves on with its prefill in flight, and B's load is sent to a block that it uses."""

import sys

from setup_engine import new_scheduler, schedule, submit
from setup_more import blocks_of, offer

scheduler = new_scheduler(8, 64, kind="window", connector=True, async_scheduling=True)
offer(scheduler, B=16)
submit(scheduler, "A", [5] * 40, max_tokens=8)
schedule(scheduler)
in_use = blocks_of(scheduler, "A")
submit(scheduler, "B", [7] * 17, max_tokens=1)
schedule(scheduler)
if shared := in_use & blocks_of(scheduler, "B"):
    sys.exit(f"BUG: B loads into the blocks {shared}, which A's prefill still uses")
