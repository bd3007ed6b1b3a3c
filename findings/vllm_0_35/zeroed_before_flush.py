"""The runner zeroes blocks that a store has yet to read, and only then makes that store."""

import sys

from setup_core import calls_of_the_runner, offloading, start, step, submit

connector = offloading("OffloadingConnector", cpu_blocks=100)
engine = start(["full", "state"], blocks=6, length=64, kv_transfer_config=connector)
submit(engine, "A", range(48))
while engine.scheduler.has_unfinished_requests():
    last_of_a = step(engine)
submit(engine, "B", range(100, 163))
first_of_b = step(engine)

# The worker holds a step's stores back until the next step's `pre_forward`.
held_back = last_of_a.kv_connector_metadata.store_jobs.values()
to_be_read = {int(block) for job in held_back for block in job.src_spec.block_ids}
spoilt = to_be_read.intersection(first_of_b.new_block_ids_to_zero)
calls = calls_of_the_runner(first_of_b)
if spoilt and "zero_block_ids" in calls[: calls.index("pre_forward")]:
    sys.exit(f"BUG: the blocks {spoilt} are zeroed, and then stored as A's")
