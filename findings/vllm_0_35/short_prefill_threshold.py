"""A prefill threshold below one plus the number of drafts fails an assertion in `schedule`."""

import sys

from setup_engine import new_scheduler, step, submit

scheduler = new_scheduler(8, 64, drafts=3, long_prefill_token_threshold=2)
submit(scheduler, "A", [1], max_tokens=8)
step(scheduler)
submit(scheduler, "B", [1], max_tokens=8)
try:
    step(scheduler)
except AssertionError:
    sys.exit("BUG: schedule raised AssertionError")
