"""A long prefill under async scheduling holds on to the states of all its chunks."""

import sys

from setup_engine import new_scheduler, schedule, submit
from setup_more import blocks_of

scheduler = new_scheduler(20, 512, kind="state", async_scheduling=True, max_num_batched_tokens=32)
submit(scheduler, "A", list(range(400)), max_tokens=1)
in_flight = schedule(scheduler)
for _ in range(10):
    earlier, in_flight = in_flight, schedule(scheduler)
    scheduler.update_from_output(*earlier)
held = len(blocks_of(scheduler, "A"))
if held > 3:
    sys.exit(f"BUG: it holds {held} states, where 3 are enough")
