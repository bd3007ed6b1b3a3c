"""A group with small blocks ends a hit at token 36, so a window of 16 lies in two blocks of 16."""

import sys
from dataclasses import replace

from setup_core import layer_of, offloading, run_until_idle, submit
from setup_more import admission, leave_on_the_cpu, start_with

narrow = layer_of("window", 4)
narrow = replace(narrow, manager_config=narrow.manager_config.replace_params(sliding_window=4))
layers = [layer_of("full", 4), layer_of("window", 16), narrow]
connector = offloading("OffloadingConnector", cpu_blocks=100)
engine = start_with(layers, blocks=50, length=64, kv_transfer_config=connector)
leave_on_the_cpu(engine, range(54), range(38))
submit(engine, "B", range(48))
try:
    run_until_idle(engine)
except AssertionError:
    sys.exit("BUG: the connector fails on a load that is valid")
assert admission(engine, "B").num_computed_tokens == 36
