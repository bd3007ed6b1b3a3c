"""Two decodes outgrow the pool, and the scheduler sees room where it should preempt one."""

import sys

from setup_core import run_until_idle, start, submit

engine = start(["full", "window"], 11, length=128, scheduling={"max_num_batched_tokens": 16})
submit(engine, "A", [5] * 8, max_tokens=100)
submit(engine, "B", [7] * 8, max_tokens=100)
try:
    assert run_until_idle(engine)
except ValueError as error:
    sys.exit(f"BUG: {error}")
