"""B joins the last chunk of A in a table of two rows, while A's first chunk is in flight."""

import sys

from cpu_server import LLAMA, Server
from setup_scripts import run

server = Server(
    LLAMA, max_total_tokens=64, context_length=32, chunked_prefill_size=8, max_running_requests=2
)
server.ask("A", [1] * 12, [1])
server.ask("B", [2] * 4, [2])
run(server, 1)
table, [row] = server.req_to_token_pool.req_to_token, server.last_batch.req_pool_indices
before = table[row, :8].tolist()
run(server, 1)  # A GPU may still be running the first chunk when this turn writes the table.
if (after := table[row, :8].tolist()) != before:
    sys.exit(f"BUG: the row that the chunk in flight reads turns from {before} to {after}")
