"""A request is cancelled while the step that fills its page is in flight, and the loop dies."""

import sys

from tiny_server import PAGE, errors_of, new_manager


def cancel_in_the_first_step(step):
    if step == 1:
        manager.cancel_request("A")


manager = new_manager(num_blocks=16, use_async_batching=True, after_step=cancel_in_the_first_step)
manager.add_request([1] * PAGE, "A", max_new_tokens=9)
manager.add_request([2], "B", max_new_tokens=9)
if (error := errors_of(manager, 1)["B"]) == "'A'":
    sys.exit(f"BUG: A was cancelled, and B fails with the KeyError {error}")
