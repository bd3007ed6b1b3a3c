"""A request is cancelled before its samples are forked. The fork still happens, and kills all."""

import sys

from tiny_server import errors_of, new_manager


def cancel_in_the_first_step(step):
    if step == 1:
        manager.cancel_request("A")
        manager.add_request([2, 2, 2], "B", max_new_tokens=9)


manager = new_manager(
    num_blocks=16, samples=2, use_async_batching=True, after_step=cancel_in_the_first_step
)
manager.add_request([1, 1, 1], "A", max_new_tokens=9)
if (error := errors_of(manager, 1).get("B")) == "'A'":
    sys.exit(f"BUG: A was cancelled, and B fails with the KeyError {error}")
