"""Each chunk asks a full host again for its whole path, and locks every state on it meanwhile."""

import sys

from cpu_server import QWEN3_NEXT, Server

server = Server(
    QWEN3_NEXT,
    page_size=64,
    max_total_tokens=8192,
    context_length=4096,
    chunked_prefill_size=128,
    max_mamba_cache_size=16,
    hybrid_cache_checkpoints_level=3,
    mamba_radix_cache_strategy="extra_buffer",
    enable_hierarchical_cache=True,
    hicache_ratio=0.01,
    hicache_write_policy="write_through",
)
server.reach = 0
server.ask("A", [1] * 2050, [1])
server.ask("B", [1] * 2053, [1])
try:
    server.run(30)
except AssertionError as error:
    if "mamba cache" not in str(error):
        raise
    sys.exit(f"BUG: the scheduler dies: {error}")
