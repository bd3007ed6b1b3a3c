"""A decode server's one running request outgrows the room that two slow transfers leave it."""

from cpu_server import LLAMA
from decode_server import DecodeServer, Receiver
from setup_scripts import run

Receiver.slow_rooms = (1, 3)
server = DecodeServer(LLAMA, max_total_tokens=64, context_length=60)
server.ask("A", [1] * 7, [1])
server.ask("B", [2] * 4, [2] * 50)
server.ask("C", [3] * 7, [1])
run(server, 50)
