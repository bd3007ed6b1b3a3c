"""With EAGLE and a window that reads back 7 tokens, a prompt ends on a page's boundary."""

from cpu_server import Server, eagle, gemma
from setup_scripts import serve

server = Server(
    gemma(window=8), page_size=4, max_total_tokens=256, context_length=64, **eagle(steps=1)
)
serve(server, "A", [1] * 16, [1] * 8)
