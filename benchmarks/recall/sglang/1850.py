"""A prompt arrives just after the running request has finished."""

from cpu_server import LLAMA, Server
from setup_scripts import run, serve

server = Server(
    LLAMA,
    max_total_tokens=64,
    context_length=32,
    enable_mixed_chunk=True,
    disable_overlap_schedule=True,
)
server.ask("A", [1] * 4, [1, 1])
run(server, 2)
serve(server, "B", [2] * 4, [2])
