"""A prompt's last token is held back for its samples. If it is the only one, the batch is empty."""

import sys

from tiny_server import PAGE, errors_of, new_manager

manager = new_manager(num_blocks=16, samples=2)
manager.add_request([7], "one token", max_new_tokens=4)
alone = errors_of(manager, 2)["one token"]

# A hit on all but the last token leaves just as little.
manager = new_manager(num_blocks=16, samples=2)
manager.add_request([7] * (PAGE + 1), "first", max_new_tokens=4)
manager.start()
assert all(manager.get_result(timeout=20).error is None for _ in range(2))
manager.add_request([7] * (PAGE + 1), "again", max_new_tokens=4)
after_a_hit = errors_of(manager, 1).get("again")

if all(error and "0 elements" in error for error in (alone, after_a_hit)):
    sys.exit(f"BUG: a prompt of one token, and one that hits all but one, fail with: {alone}")
