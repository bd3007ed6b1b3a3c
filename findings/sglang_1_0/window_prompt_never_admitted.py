"""With no chunked prefill, nothing refuses a prompt that is as long as the window's pool."""

import sys

from cpu_server import Server, gemma

server = Server(
    gemma(window=128),
    max_total_tokens=8192,
    swa_full_tokens_ratio=0.25,
    context_length=4096,
    chunked_prefill_size=-1,
)
server.ask("A", [1] * 2048, [1] * 4)
server.ask("B", [2], [1])
server.run(300)
if not server.forward_ct:
    sys.exit(f"BUG: after 300 turns nothing has run, and {len(server.waiting_queue)} wait")
