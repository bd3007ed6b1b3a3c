"""C hits A's state, and must wait until B leaves room for its tokens."""

import sys

from cpu_server import QWEN3_NEXT, Server
from setup_scripts import run, serve

server = Server(
    QWEN3_NEXT,
    max_total_tokens=64,
    context_length=60,
    max_mamba_cache_size=16,
    mamba_radix_cache_strategy="no_buffer",
    disable_overlap_schedule=True,
)
serve(server, "A", [1] * 4, [1])
server.ask("B", [2] * 30, [2] * 20)
run(server, 2)
free = server.req_to_token_pool.mamba_allocator.available_size()
server.ask("C", [1] * 40, [1])
run(server, 2)
assert len(server.waiting_queue) == 1
if server.req_to_token_pool.mamba_allocator.available_size() < free:
    sys.exit("BUG: C was refused, and the slot for its state did not come back")
