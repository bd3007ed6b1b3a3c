"""A chunk gets pages for two tokens, holds one back for its samples, and counts as a decode."""

import sys

from tiny_server import PAGE, errors_of, new_manager

TABLE_BLOCKS = 2
TABLE_TOKENS = TABLE_BLOCKS * PAGE

manager = new_manager(num_blocks=16, samples=2, max_batch_tokens=TABLE_TOKENS - 1)
# The decode path with block tables is turned off where there is no GPU. No kernel of it runs here.
manager.continuous_batching_config.max_blocks_per_request = TABLE_BLOCKS
manager.add_request([7] * (TABLE_TOKENS + 1), "long", max_new_tokens=1)
error = errors_of(manager, 1).get("long")

if error and "must match the size" in error:
    sys.exit(f"BUG: a prompt that is one token longer than a block table fails with: {error}")
