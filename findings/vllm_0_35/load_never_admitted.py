"""With drafts and an asynchronous load, a request that fits the pool is never admitted."""

import sys

from setup_engine import new_scheduler, step, submit

scheduler = new_scheduler(4, 64, drafts=16, connector=True)
submit(scheduler, "A", list(range(50)), max_tokens=1)
for _ in range(1000):
    step(scheduler)
if not scheduler.connector.loading:
    sys.exit("BUG: after 1,000 steps of an idle engine, its load has not begun")
