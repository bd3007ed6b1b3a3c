"""A is aborted with its last step in flight. The connector reports one send for each finish."""

import sys
from unittest import mock

from setup_engine import new_scheduler, schedule, step, submit
from setup_more import abort, offer
from vllm.v1.outputs import KVConnectorOutput

scheduler = new_scheduler(4, 64, connector=True, async_scheduling=True)
offer(scheduler)
sends = scheduler.connector.request_finished_all_groups = mock.Mock(return_value=(True, None))
submit(scheduler, "A", [5] * 8, max_tokens=1)
in_flight = schedule(scheduler)
abort(scheduler, "A")
scheduler.update_from_output(*in_flight)
try:
    for _ in range(sends.call_count):
        step(scheduler, KVConnectorOutput(finished_sending={"A"}))
except AssertionError:
    sys.exit(f"BUG: A has finished {sends.call_count} times, and freeing it again fails")
assert not scheduler.requests
