"""The blocks of an aborted request go to another while its load is under way."""

import sys

from setup_engine import new_scheduler, step, submit
from setup_more import abort, blocks_of, offer

scheduler = new_scheduler(2, 32, connector=True)
offer(scheduler, A=16)
submit(scheduler, "A", [5] * 17, max_tokens=1)
step(scheduler)
loading = blocks_of(scheduler, "A")
abort(scheduler, "A")
submit(scheduler, "B", [7] * 8, max_tokens=2)
step(scheduler)
if shared := loading & blocks_of(scheduler, "B"):
    sys.exit(f"BUG: B computes in the blocks {shared}, which A's load still writes")
