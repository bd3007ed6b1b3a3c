"""A block that follows an image has one key when it is decoded, and another in a prompt."""

import sys

from setup_engine import admit, new_manager, new_request

manager = new_manager()
first = new_request("A", 17, image=(12, 4))
admit(manager, first)
for _ in range(15):
    first.append_output_token_ids(1)
    manager.allocate_slots(first, 1)
    first.num_computed_tokens += 1
if (hit := admit(manager, new_request("B", 33, image=(12, 4)))) < 32:
    sys.exit(f"BUG: it reuses {hit} of the 32 tokens that are cached")
