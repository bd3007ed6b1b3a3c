"""A synchronous load of a Mamba state takes two blocks where one was counted, and crashes."""

import sys

from setup_core import offloading, run_until_idle, start, step, submit

connector = offloading("OffloadingConnector", cpu_blocks=100, sync_load_budget_bytes=2**30)
engine = start(["full", "state"], blocks=9, length=64, kv_transfer_config=connector)
submit(engine, "A", range(20))
run_until_idle(engine)
engine.reset_prefix_cache()  # Now the first block is only on the CPU.
for name in "XYZ":  # They leave three blocks, and B needs four.
    submit(engine, name, [99], max_tokens=10)
step(engine)
submit(engine, "B", range(20))
try:
    step(engine)
except ValueError as error:
    sys.exit(f"BUG: {error}")
