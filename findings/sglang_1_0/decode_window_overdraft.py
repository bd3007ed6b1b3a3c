"""A decode server counts the full pool's evictable tokens as room in its window's pool."""

import sys

from cpu_server import gemma
from decode_server import DecodeServer

server = DecodeServer(
    gemma(window=2),
    page_size=1,
    max_total_tokens=21,
    swa_full_tokens_ratio=0.78,
    context_length=18,
    num_reserved_decode_tokens=1,
    disaggregation_decode_enable_radix_cache=True,
)
for name, length, answer in (("A", 8, 1), ("B", 4, 5), ("C", 6, 1), ("D", 2, 1), ("E", 5, 1)):
    server.ask(name, [1] * length, [1] * answer)
server.run(30)
for name, ending in server.endings.items():
    if "eviction insufficient" in str(ending):
        sys.exit(f"BUG: {name} is failed, where it could wait: {ending['message']}")
