"""A prompt that ends with a block is given the state after its last token, and runs that again."""

import sys

from setup_core import offloading, run_until_idle, start, submit
from setup_more import admission, leave_on_the_cpu

connector = offloading("OffloadingConnector", cpu_blocks=100)
engine = start(["full", "state"], blocks=20, length=64, kv_transfer_config=connector)
leave_on_the_cpu(engine, range(32))
submit(engine, "B", range(32))
assert run_until_idle(engine)
hit = admission(engine, "B").num_computed_tokens
if hit != 16:
    sys.exit(f"BUG: B resumes at token {hit}, but states were kept only at 16 and 32")
