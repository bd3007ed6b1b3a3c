"""A decode server saves a retracted request's state after a step whose token it then drops."""

import sys

from cpu_server import QWEN3_NEXT
from decode_server import DecodeServer

server = DecodeServer(QWEN3_NEXT, max_total_tokens=64, context_length=60, max_mamba_cache_size=40)
server.ask("A", [1] * 10, [1] * 30)
server.ask("B", [2] * 20, [1] * 30)
server.run(100)
if server.wrong:
    sys.exit(f"BUG: {server.wrong[0]}")
