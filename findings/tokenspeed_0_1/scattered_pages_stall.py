"""The limit on a request assumes full parents. Earlier requests leave them half used."""

import sys

from runtime import serve, start

SETTINGS = {"page": 4, "packing": 2, "parents": 5, "budget": 4, "window": 2}

last_prompt = [3] * 7
assert serve(start(**SETTINGS), "alone", last_prompt) is not None

scheduler = start(**SETTINGS)
assert serve(scheduler, "A", [1] * 6) is not None
assert serve(scheduler, "B", [2] * 5) is not None
if serve(scheduler, "C", last_prompt) is None:
    limit = scheduler.max_single_request_tokens()
    sys.exit(f"BUG: a request of 8 tokens is alone, the limit is {limit}, and it never finishes")
