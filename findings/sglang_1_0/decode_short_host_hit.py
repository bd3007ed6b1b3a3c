"""A decode server counts on a host hit that is too short for HiCache to load."""

import sys

from cpu_server import LLAMA
from decode_server import DecodeServer

server = DecodeServer(
    LLAMA,
    max_total_tokens=64,
    context_length=60,
    disaggregation_decode_enable_radix_cache=True,
    enable_hierarchical_cache=True,
    hicache_ratio=4,
)
for rid, prompt in ("A", [1] * 5), ("B", [2] * 40), ("C", [3] * 40), ("D", [1] * 6):
    server.ask(rid, prompt, [1])
    server.run(8)
if server.endings["D"]["type"] == "abort":
    sys.exit(f"BUG: D fails: {server.endings['D']['message']}")
