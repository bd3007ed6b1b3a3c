"""With a host pool only for retractions, a decode server starts backups that it never ends."""

import sys

from cpu_server import LLAMA
from decode_server import DecodeServer

server = DecodeServer(
    LLAMA,
    max_total_tokens=64,
    context_length=60,
    disaggregation_decode_enable_radix_cache=True,
    disaggregation_decode_retraction_backup="host_pool",
)
server.ask("A", [1] * 40, [1])
server.run(20)
server.ask("B", [2] * 40, [1])
server.run(300)
if "B" not in server.endings:
    sys.exit(f"BUG: B waits, and {server.tree_cache.protected_size()} of A's tokens stay locked")
