"""A request that is preempted after it was scheduled leaves unwritten blocks in the cache."""

import sys

from setup_engine import new_scheduler, step, submit

scheduler = new_scheduler(
    11, 176, policy="priority", max_num_batched_tokens=64, long_prefill_token_threshold=48
)
submit(scheduler, "low", list(range(170)), max_tokens=1, priority=1)
computed = 0
for number in range(8):
    if number == 1:
        submit(scheduler, "high", [7] * 16, max_tokens=2)
    plan = step(scheduler)
    for new in plan.scheduled_new_reqs:
        if new.req_id == "low" and new.num_computed_tokens > computed:
            sys.exit(
                f"BUG: it resumes at {new.num_computed_tokens}, but only {computed} tokens ran"
            )
    computed += plan.num_scheduled_tokens.get("low", 0)
