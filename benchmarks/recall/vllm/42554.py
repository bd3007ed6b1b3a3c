"""A connector offers a hit to a request of a Mamba model."""

import sys

from setup_engine import new_scheduler, step, submit

scheduler = new_scheduler(4, 32, kind="state", connector=True)
submit(scheduler, "A", [5] * 17, max_tokens=1)
try:
    step(scheduler)
except AssertionError:
    sys.exit("BUG: the scheduler fails on an outside hit")
assert scheduler.connector.loading
