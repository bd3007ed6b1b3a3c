"""The swap pool counts its free blocks, gives their sectors back, and then takes those blocks."""

import sys

from tiny_server import BLOCK_GIB, errors_of, new_manager

LENGTHS = [(30, 10), (10, 30), (30, 20), (40, 30)]  # Of each prompt, and of its output.

manager = new_manager(num_blocks=6, cpu_offload_space=2 * BLOCK_GIB)
for number, (length, max_tokens) in enumerate(LENGTHS):
    manager.add_request([number] * length, f"r{number}", max_new_tokens=max_tokens)
errors = errors_of(manager, len(LENGTHS))
if failed := [name for name, error in errors.items() if error and "Cannot pop" in error]:
    sys.exit(f"BUG: {failed} each fit, and fail with: {errors[failed[0]]}")
