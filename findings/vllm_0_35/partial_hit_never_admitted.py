"""A prompt that was served is never served again, since a hit inside a block needs more room."""

import sys

from setup_core import run_until_idle, start, submit

engine = start(["full", "state"], blocks=6, length=64, cache={"prefix_match_unit": 4})
submit(engine, "A", range(62))
assert run_until_idle(engine)
submit(engine, "B", range(62))
if not run_until_idle(engine):
    status = engine.scheduler.requests["B"].status
    sys.exit(f"BUG: after 1000 steps with the engine to itself, B is {status}")
