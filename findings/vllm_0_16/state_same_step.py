"""A recurrent state is shared in the step that has yet to compute it."""

import sys

from setup_engine import admit, new_manager, new_request

manager = new_manager(with_state=True)
admit(manager, new_request("A", 16))
if hit := admit(manager, new_request("B", 17)):
    sys.exit(f"BUG: before any step has run, it starts from the state after {hit} tokens")
