"""A decode server's tree offers one more position of a prompt's window than was sent."""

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
server.ask("B", [1] * 18, [1] * 3)  # It gives up its own pages for A's.
server.run(8)
if server.wrong:
    sys.exit(f"BUG: {server.wrong[0]}")
