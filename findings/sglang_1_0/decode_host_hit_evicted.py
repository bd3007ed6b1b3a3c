"""A decode server does not pin a host hit, and evicts it as it makes room for the same request."""

import sys

from cpu_server import LLAMA
from decode_server import DecodeServer

server = DecodeServer(
    LLAMA,
    max_total_tokens=64,
    context_length=60,
    disaggregation_decode_enable_radix_cache=True,
    enable_hierarchical_cache=True,
    hicache_ratio=0.5,
    hicache_write_policy="write_back",
)
for rid, prompt in ("A", [1] * 20), ("B", [2] * 30), ("C", [3] * 30), ("D", [1] * 30):
    server.ask(rid, prompt, [1])
    server.run(8)
if server.endings["D"]["type"] == "abort":
    sys.exit(f"BUG: D fails: {server.endings['D']['message']}")
