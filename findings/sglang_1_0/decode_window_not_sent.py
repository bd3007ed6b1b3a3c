"""A decode server's tree offers the whole of a prompt's window KV, of which only the end came."""

import sys

from cpu_server import gemma
from decode_server import DecodeServer

server = DecodeServer(
    gemma(window=4),
    max_total_tokens=256,
    context_length=128,
    disaggregation_decode_enable_radix_cache=True,
)
server.ask("A", [1] * 20, [1])
server.run(8)
server.ask("B", [1] * 10 + [2], [1] * 3)
server.run(8)
if server.wrong:
    sys.exit(f"BUG: {server.wrong[0]}")
