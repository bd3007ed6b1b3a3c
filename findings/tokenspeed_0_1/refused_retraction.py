"""A forced retraction whose image does not fit is refused, after it has published a page."""

import sys

from runtime import serve, start

scheduler = start(
    page=4,
    parents=16,
    budget=16,
    num_snapshot_pages=2,
    max_retracted_requests=1,
    debug_force_retraction_interval=3,
)
try:
    serve(scheduler, "A", [1], max_tokens=12)
except RuntimeError as error:
    sys.exit(f"BUG: {str(error).partition(' at ')[0]}")
