"""A request is scheduled, then preempted in the same step, and the scheduler's own check fails."""

import sys

from setup_engine import new_scheduler, step, submit

scheduler = new_scheduler(3, 48, policy="priority")
submit(scheduler, "low", [5] * 16, max_tokens=8, priority=1)
step(scheduler)
submit(scheduler, "high", [7] * 16, max_tokens=8)
step(scheduler)
try:
    plan = step(scheduler)
except AssertionError:
    sys.exit("BUG: the step plans for more requests than are running")
assert plan.preempted_req_ids == {"low"}
