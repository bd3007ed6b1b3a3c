"""A reset that the GPU cache refuses still empties the CPU cache, and no event says so."""

import sys

from setup_core import EVENTS, listen, offloading, run_until_idle, start, step, submit

connector = offloading("OffloadingConnector", cpu_blocks=100)
engine = start(["full"], 100, length=64, kv_transfer_config=connector, kv_events_config=EVENTS)
events = listen(engine)
submit(engine, "A", range(40))
run_until_idle(engine)
assert any(event.medium == "CPU" for event in events)

submit(engine, "B", [99], max_tokens=5)
step(engine)
events.clear()
assert not engine.reset_prefix_cache(reset_running_requests=False, reset_connector=True)
run_until_idle(engine)
on_the_cpu = engine.scheduler.connector.connector_scheduler.manager._policy.chunks
if not on_the_cpu and not events:
    sys.exit("BUG: the CPU cache has lost A's blocks, and the router has heard nothing")
