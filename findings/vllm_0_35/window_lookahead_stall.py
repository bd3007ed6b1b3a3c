"""The start-up check for a sliding window leaves out the slots that EAGLE writes ahead."""

import sys

from setup_core import run_until_idle, start, submit

budget = {"max_num_batched_tokens": 32}
engine = start(["window"], blocks=4, length=1024, scheduling=budget, eagle_drafts=20)
submit(engine, "A", range(200))
if not run_until_idle(engine):
    sys.exit("BUG: after 1000 steps with the engine to itself, A has no token")
