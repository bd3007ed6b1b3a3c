"""A half-prefilled prompt cannot be retracted, so the last decoding request is aborted for it."""

import sys

from cpu_server import Server, gemma

Server.reach = 0
server = Server(
    gemma(window=8),
    page_size=2,
    max_total_tokens=40,
    swa_full_tokens_ratio=0.6,
    context_length=32,
    chunked_prefill_size=8,
)
server.ask("A", [2] * 9, [1] * 5)
server.ask("B", [1] * 13, [1])
server.run(60)
if server.endings["A"]["type"] == "abort":
    message = server.endings["A"]["message"]
    sys.exit(f"BUG: A needs 14 of the window pool's 24 slots, and fails: {message}")
