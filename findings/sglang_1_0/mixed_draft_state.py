"""With drafts, a request that ends in a mixed batch files its state under too short a prefix."""

import sys

from cpu_server import QWEN3_NEXT, Server, eagle

Server.reach = 0
server = Server(
    QWEN3_NEXT,
    max_total_tokens=256,
    context_length=128,
    max_mamba_cache_size=40,
    mamba_radix_cache_strategy="no_buffer",
    disable_overlap_schedule=True,
    enable_mixed_chunk=True,
    **eagle(steps=3),
)
server.ask("A", [1] * 5, [2, 2])
server.run(1)
server.ask("B", [3], [4])
server.run(1)
server.ask("C", [1] * 5 + [5], [1])
server.run(1)
if server.wrong:
    sys.exit(f"BUG: {server.wrong[0]}")
