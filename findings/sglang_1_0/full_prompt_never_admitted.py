"""A prompt passes the check of its length, and never fits once it is rounded up to pages."""

import sys

from cpu_server import LLAMA, Server

server = Server(LLAMA, page_size=16, max_total_tokens=4096, context_length=8192)
server.ask("A", [1] * 4080, [1] * 4)
server.ask("B", [2], [1])
server.run(300)
if not server.forward_ct:
    sys.exit(f"BUG: after 300 turns nothing has run, and {len(server.waiting_queue)} wait")
