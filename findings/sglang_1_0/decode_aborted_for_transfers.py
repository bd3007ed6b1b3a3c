"""A decode server aborts its one running request, for others that still wait for their prefill."""

import sys

from cpu_server import LLAMA
from decode_server import DecodeServer, Receiver

Receiver.slow_rooms = (1, 3)
DecodeServer.reach = 0
server = DecodeServer(
    LLAMA, max_total_tokens=4096, context_length=4000, num_reserved_decode_tokens=512
)
server.ask("A", [1] * 1000, [1])
server.ask("B", [2] * 100, [2] * 2300)
server.ask("C", [3] * 1000, [1])
server.run(2100)
if "Out of memory" in str(server.endings.get("B")):
    sys.exit(f"BUG: B fits alone, and is aborted after {len(server.outputs['B'])} tokens")
