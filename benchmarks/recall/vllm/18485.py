"""A request is aborted before its first step, and the connector is to be told of its blocks."""

import sys

from setup_engine import new_scheduler, submit
from setup_more import abort

scheduler = new_scheduler(2, 32, connector=True)
submit(scheduler, "A", [5] * 8, max_tokens=1)
try:
    abort(scheduler, "A")
except AssertionError:
    sys.exit("BUG: the abort fails, as the request has no block table")
