"""Four requests fill the pool. With their step in flight, all are preempted and none gains room."""

import sys

from setup_engine import new_scheduler, schedule, submit
from setup_more import offer

scheduler = new_scheduler(4, 64, connector=True, async_scheduling=True)
offer(scheduler)
for token in range(4):
    submit(scheduler, f"R{token}", [token] * 16, max_tokens=8)
schedule(scheduler)
plan, _ = schedule(scheduler)
if plan.preempted_req_ids and not plan.num_scheduled_tokens:
    sys.exit(f"BUG: it has preempted {len(plan.preempted_req_ids)} requests, and runs none")
