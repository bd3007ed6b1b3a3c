"""A reset meets a decode in flight, whose three drafts are all rejected."""

import sys

from setup_core import start, submit

engine = start(["full"], 8, length=64, scheduling={"async_scheduling": True}, eagle_drafts=3)
submit(engine, "A", range(8), max_tokens=20)
request = engine.scheduler.requests["A"]
engine.step_fn()
engine.step_fn()
assert engine.scheduler.reset_prefix_cache(reset_running_requests=True)
engine.step_fn()
if request.num_output_placeholders < 0:
    sys.exit(f"BUG: the request awaits {request.num_output_placeholders} tokens")
