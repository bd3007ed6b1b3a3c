"""A request's own hit locks part of the window's pool. The rest is too small, and it waits."""

import sys

from cpu_server import Server, gemma

Server.reach = 0
server = Server(
    gemma(window=128), max_total_tokens=8192, swa_full_tokens_ratio=0.25, context_length=4096
)
server.ask("A", [1] * 200, [1])
server.run(5)
server.ask("B", [1] * 200 + [2] * 2000, [1])
server.run(300)
if "B" not in server.endings:
    sys.exit("BUG: B waits on an idle server, and would be served in two chunks if it had no hit")
