"""A decode server asks its window's pool for all of a request's output, and then waits for ever."""

import sys

from cpu_server import gemma
from decode_server import DecodeServer

server = DecodeServer(
    gemma(window=8),
    max_total_tokens=256,
    swa_full_tokens_ratio=0.25,
    context_length=128,
    max_running_requests=None,
)
server.ask("A", [1] * 4, [2] * 100)
server.run(300)
if "A" not in server.endings and not server.outputs["A"]:
    sys.exit("BUG: A needs 8 of the window pool's 64 slots at a time, and waits on an idle server")
