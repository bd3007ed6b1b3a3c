"""A request is retracted while the step that gives its stop token is in flight."""

from cpu_server import LLAMA, STOP, Server
from setup_scripts import run

server = Server(LLAMA, max_total_tokens=32, context_length=30, schedule_conservativeness=0.1)
server.ask("A", [1] * 4, [1] * 12 + [STOP])
server.ask("B", [2] * 4, [2] * 12 + [STOP])
run(server, 40)
