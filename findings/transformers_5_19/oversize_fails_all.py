"""Nothing refuses a prompt that the cache cannot hold. The loop dies of it, with all in it."""

import sys

from tiny_server import PAGE, errors_of, new_manager

manager = new_manager(num_blocks=16, max_batch_tokens=32)
manager.add_request([1] * 17 * PAGE, "too long", max_new_tokens=1)
manager.add_request([2, 3], "short", max_new_tokens=40)
error = errors_of(manager, 2)["short"]
if error and "No requests can be scheduled" in error:
    sys.exit(f"BUG: a request of 42 tokens, in a cache of 256, fails with: {error}")
