"""If the CPU holds fewer blocks than lazy offloading aims to cover, each store evicts the last."""

import sys

from setup_core import offloading, run_until_idle, start, submit

connector = offloading("SimpleCPUOffloadConnector", cpu_blocks=4, lazy_offload=True)
engine = start(["full"], blocks=10, length=64, kv_transfer_config=connector)
for first_token in range(4):
    submit(engine, f"R{first_token}", range(first_token, first_token + 63))
if not run_until_idle(engine, steps_max=1000) and not engine.scheduler.requests:
    plans = engine.model_executor.plans
    stored = sum(len(plan.kv_connector_metadata.store_gpu_blocks) for plan in plans)
    sys.exit(f"BUG: with no request left, it has stored {stored} blocks and is still busy")
