"""With blocks of one token, a prompt of one token that is on the CPU is loaded for ever."""

import sys

from setup_core import offloading, run_until_idle, start, submit

connector = offloading("OffloadingConnector", cpu_blocks=100)
engine = start(["full"], 100, length=64, cache={"block_size": 1}, kv_transfer_config=connector)
submit(engine, "A", [7])
run_until_idle(engine)
submit(engine, "B", [7])
if not run_until_idle(engine):
    loads = sum(len(plan.kv_connector_metadata.load_jobs) for plan in engine.model_executor.plans)
    sys.exit(f"BUG: B has been loaded {loads} times, and has never run")
