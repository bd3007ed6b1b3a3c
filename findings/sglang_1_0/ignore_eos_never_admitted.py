"""`max_new_tokens` is clipped to the pool, but not by the token that `ignore_eos` reserves."""

import sys

from cpu_server import LLAMA, Server

server = Server(LLAMA, max_total_tokens=4096, context_length=8192)
server.ask("A", [1] * 96, [1] * 4000, ignore_eos=True)
server.ask("B", [2], [1])
server.run(300)
if not server.forward_ct:
    sys.exit(f"BUG: after 300 turns nothing has run, and {len(server.waiting_queue)} wait")
