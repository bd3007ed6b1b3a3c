"""A has let go of its prompt's window and not of its full KV, and B needs the window's room."""

import os

from cpu_server import Server, gemma
from setup_scripts import run, serve, use_python_core

use_python_core()
os.environ["SGLANG_OPT_RELEASE_PREFILL_SWA"] = "1"
server = Server(
    gemma(window=4), max_total_tokens=128, swa_full_tokens_ratio=0.25, context_length=64
)
server.ask("A", [1] * 8, [1] * 40)
run(server, 8)
for token in range(2, 6):
    serve(server, str(token), [token] * 8, [1])
