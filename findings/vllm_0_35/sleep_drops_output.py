"""A sleep that keeps the connector's cache runs the step in flight, and drops its output."""

import sys

from setup_core import start, submit

engine = start(["full"], blocks=8, length=64, scheduling={"async_scheduling": True})
received = []


def turn():
    replies, _ = engine.step_fn()
    for reply in (replies or {}).values():
        received.extend(token for output in reply.outputs for token in output.new_token_ids)


submit(engine, "A", [1, 2, 3], max_tokens=5)
turn()
engine.sleep(level=1, mode="keep", reset_connector=False)
engine.wake_up()
while engine.scheduler.has_requests():
    turn()
if len(received) < 5:
    sys.exit(f"BUG: the request has ended, and its client has {len(received)} of its 5 tokens")
