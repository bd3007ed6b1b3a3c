"""One image at two offsets in a block shares KV."""

import sys

from setup_engine import admit, new_manager, new_request

manager = new_manager()
admit(manager, new_request("A", 17, image=(2, 4)))
if hit := admit(manager, new_request("B", 17, image=(8, 4))):
    sys.exit(f"BUG: it reuses {hit} tokens that have the image elsewhere")
