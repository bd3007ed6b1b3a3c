"""The runner takes a Mamba state from the block that a synchronous load is yet to fill."""

import sys

from setup_core import calls_of_the_runner, offloading, run_until_idle, start, step, submit

connector = offloading("OffloadingConnector", cpu_blocks=100, sync_load_budget_bytes=2**30)
engine = start(["full", "state"], blocks=100, length=64, kv_transfer_config=connector)
submit(engine, "A", range(20))
run_until_idle(engine)
engine.reset_prefix_cache()  # Now the first block is only on the CPU.
submit(engine, "B", range(20))
plan = step(engine)

(load,) = plan.kv_connector_metadata.load_jobs.values()
(new,) = plan.scheduled_new_reqs
after_16_tokens, running = new.block_ids[1]  # `preprocess_state` copies the one to the other.
is_loaded_in_the_step = load.sync and after_16_tokens in load.dst_spec.block_ids
calls = calls_of_the_runner(plan)
if is_loaded_in_the_step and "preprocess_state" in calls[: calls.index("pre_forward")]:
    sys.exit(f"BUG: block {after_16_tokens} is copied to block {running}, and only then loaded")
