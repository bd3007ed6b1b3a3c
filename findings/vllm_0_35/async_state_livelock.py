"""With asynchronous scheduling, a state group needs a block more than vLLM's check asks for."""

import sys

from setup_engine import new_scheduler, schedule, submit

scheduler = new_scheduler(2, 64, kind="state", async_scheduling=True)
submit(scheduler, "A", [1], max_tokens=60)
in_flight = schedule(scheduler)
for _ in range(1000):
    earlier, in_flight = in_flight, schedule(scheduler)
    scheduler.update_from_output(*earlier)
if request := scheduler.requests.get("A"):
    sys.exit(
        f"BUG: {request.num_preemptions} preemptions, and still at {request.num_tokens} tokens"
    )
