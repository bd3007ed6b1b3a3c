"""With no radix cache, a prompt's chunks fill the window's pool before the first is freed."""

import sys

from cpu_server import Server, gemma

Server.reach = 0
server = Server(
    gemma(window=128),
    max_total_tokens=8192,
    swa_full_tokens_ratio=0.25,
    context_length=4096,
    disable_radix_cache=True,
    max_running_requests=None,
)
server.ask("A", [1] * 3000, [1])
server.run(300)
if "A" not in server.endings:
    sys.exit(f"BUG: A has computed {server.chunked_req.extend_end} of 3000 tokens, and stops there")
