"""A mixed chunk ends off the grid, and a later state is filed under an earlier length."""

import sys

from cpu_server import QWEN3_NEXT, Server

Server.reach = 0
server = Server(
    QWEN3_NEXT,
    page_size=64,
    max_total_tokens=16384,
    context_length=8192,
    max_mamba_cache_size=40,
    mamba_radix_cache_strategy="extra_buffer",
    enable_mixed_chunk=True,
)
prompt = [1 + position % 7 for position in range(4200)]
server.ask("A", [9], [1] * 20)
server.run(2)
server.ask("B", prompt, [1])
server.run(30)
server.ask("C", [*prompt, 1, 2, 3], [1])
server.run(2)
if server.wrong:
    sys.exit(f"BUG: {server.wrong[0]}")
