"""A leaf is evicted under write-back, and the host has no room for it."""

from cpu_server import LLAMA, Server
from setup_scripts import serve

server = Server(
    LLAMA,
    max_total_tokens=64,
    context_length=60,
    enable_hierarchical_cache=True,
    hicache_ratio=0.25,
    hicache_write_policy="write_back",
)
serve(server, "A", [1] * 40, [1])
serve(server, "B", [2] * 40, [1])
