"""The same prompt is served twice, with a page that is larger than the window."""

import sys

from cpu_server import Server, gemma
from setup_scripts import run, serve

server = Server(gemma(window=2), page_size=4, max_total_tokens=128, context_length=32)
serve(server, "A", [1] * 6, [1, 1])
server.ask("B", [1] * 6, [1, 1])
run(server, 1)
if (hit := server.last_batch.reqs[0].cached_tokens) != 4:
    sys.exit(f"BUG: B hits {hit} tokens, where 4 were cached")
