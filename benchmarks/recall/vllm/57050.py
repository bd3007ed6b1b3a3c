"""A long prompt loads a short prefix, and then waits for ever in an idle engine."""

import sys
from dataclasses import replace

from setup_core import layer_of, offloading, run_until_idle, submit
from setup_more import leave_on_the_cpu, start_with

state = layer_of("state", 16)
checkpoints = {"num_prefill_checkpoint_blocks": 1, "prefill_checkpoint_alignment": 16}
state = replace(state, manager_config=state.manager_config.replace_params(**checkpoints))
connector = offloading("OffloadingConnector", cpu_blocks=100)
engine = start_with([layer_of("full", 16), state], 24, length=256, kv_transfer_config=connector)
leave_on_the_cpu(engine, range(17))
submit(engine, "B", range(250))
if not run_until_idle(engine):
    sys.exit(f"BUG: after 1000 steps, B is {engine.scheduler.requests['B'].status}")
