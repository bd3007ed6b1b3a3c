"""A preemption blocks new requests until one finishes. If that one is cancelled, none ever runs."""

import sys

from tiny_server import errors_of, new_manager


def cancel_once_b_is_preempted(step):
    if step == 40:
        manager.cancel_request("A")


manager = new_manager(num_blocks=16, after_step=cancel_once_b_is_preempted)
manager.add_request([1] * 100, "A", max_new_tokens=100)  # Each fits alone.
manager.add_request([2] * 100, "B", max_new_tokens=100)
if "B" not in errors_of(manager, 1):
    sys.exit("BUG: A was cancelled and the cache is free, but B is never scheduled again")
