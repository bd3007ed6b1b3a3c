"""Drafts leave a mapping in a page, which a later prompt takes for tokens behind its window."""

from cpu_server import eagle, gemma
from decode_server import DecodeServer
from setup_scripts import serve

server = DecodeServer(
    gemma(window=4), page_size=4, max_total_tokens=48, context_length=44, **eagle(steps=1)
)
serve(server, "A", [1] * 9, [1] * 2)
serve(server, "B", [2] * 30, [1] * 3)
