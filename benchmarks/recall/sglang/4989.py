"""The host needs room for one more prompt, so only the oldest should go."""

import sys

from cpu_server import LLAMA, Server
from setup_scripts import run, serve, use_python_core

use_python_core()
server = Server(
    LLAMA, max_total_tokens=32, context_length=30, enable_hierarchical_cache=True, hicache_ratio=3
)
for token in range(1, 6):
    serve(server, str(token), [token] * 20, [1])
server.ask("again", [3] * 21, [1])
run(server, 1)
if (hit := server.last_batch.reqs[0].cached_tokens) != 20:
    sys.exit(f"BUG: the third prompt hits {hit} tokens, where the host had room to keep its 20")
