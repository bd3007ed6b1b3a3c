"""When a request's first decode step keeps a state, its next checkpoint goes to the same slot."""

import sys

from cpu_server import QWEN3_NEXT, STOP, Server

Server.reach = 0
server = Server(
    QWEN3_NEXT,
    page_size=64,
    max_total_tokens=4096,
    context_length=2048,
    max_mamba_cache_size=40,
    mamba_radix_cache_strategy="extra_buffer",
)
# A stops with its 512th token, which the overlap scheduler has fed to the model by then.
server.ask("A", [1] * 255, [2] * 256 + [STOP])
server.run(270)
server.ask("B", [1] * 255 + [2] * 2, [1])
server.run(2)
if server.wrong:
    sys.exit(f"BUG: {server.wrong[0]}")
