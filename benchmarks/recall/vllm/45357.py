"""A stops with its next decode in flight, and B's load is sent to the block that it writes."""

import sys

from setup_engine import new_scheduler, schedule, submit
from setup_more import blocks_of, offer
from vllm.sampling_params import SamplingParams

scheduler = new_scheduler(4, 64, connector=True, async_scheduling=True)
offer(scheduler, B=16)
submit(scheduler, "A", [5] * 8, max_tokens=8)
scheduler.requests["A"].sampling_params = SamplingParams(max_tokens=8, stop_token_ids=[1])
prefill = schedule(scheduler)
decode, _ = schedule(scheduler)
assert "A" in decode.num_scheduled_tokens
written = blocks_of(scheduler, "A")
scheduler.update_from_output(*prefill)
submit(scheduler, "B", [7] * 17, max_tokens=1)
schedule(scheduler)
if shared := written & blocks_of(scheduler, "B"):
    sys.exit(f"BUG: B loads into the blocks {shared}, which A's last decode still writes")
