"""A load of a window locks blocks that admission has counted as evictable."""

import sys

from cpu_server import Server, gemma

Server.reach = 0
server = Server(
    gemma(window=14),
    page_size=2,
    max_total_tokens=40,
    swa_full_tokens_ratio=0.8,
    context_length=32,
    chunked_prefill_size=8,
    enable_hierarchical_cache=True,
)
server.ask("A", [1] * 4 + [2] + [1] * 11, [1])
server.ask("B", [1] * 16, [1] * 8)
server.ask("C", [1] * 4 + [2] + [1] * 12, [1])
try:
    server.run(30)
except RuntimeError as error:
    if "out of memory" not in str(error):
        raise
    sys.exit(f"BUG: the scheduler dies: {str(error).splitlines()[0]}")
