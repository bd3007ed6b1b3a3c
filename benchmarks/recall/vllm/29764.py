"""The two samples of a request with n=2 arrive at one time, with one priority."""

import sys

from setup_core import run_until_idle, start
from setup_more import submit_with

engine = start(["full"], blocks=4, length=64, scheduling={"policy": "priority"})
try:
    for name in "0_A", "1_A":
        submit_with(engine, name, range(8), arrival_time=1.0)
except TypeError as error:
    sys.exit(f"BUG: {error}")
assert run_until_idle(engine)
