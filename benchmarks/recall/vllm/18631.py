"""A decode takes the last block while B loads. Once refused, B is looked up again as if new."""

import sys

from setup_engine import new_scheduler, step, submit
from setup_more import offer
from vllm.v1.outputs import KVConnectorOutput

scheduler = new_scheduler(4, 64, connector=True)
offer(scheduler, B=32)
submit(scheduler, "A", [5] * 16, max_tokens=4)
submit(scheduler, "B", [7] * 33, max_tokens=1)
step(scheduler)
step(scheduler, KVConnectorOutput(finished_recving={"B"}))
assert "B" not in step(scheduler).num_scheduled_tokens
try:
    for _ in range(3):
        step(scheduler)
except AssertionError:
    sys.exit("BUG: B holds its loaded blocks, and the scheduler fails on giving them to it again")
assert not scheduler.requests
