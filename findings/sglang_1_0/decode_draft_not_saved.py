"""A decode server's CPU copy of a retracted request leaves out the draft model's KV."""

import sys

from cpu_server import LLAMA, eagle
from decode_server import DecodeServer

server = DecodeServer(
    LLAMA,
    max_total_tokens=64,
    context_length=60,
    disaggregation_decode_retraction_backup="cpu_tensor",
    **eagle(steps=1),
)
server.ask("A", [1] * 10, [1] * 30)
server.ask("B", [2] * 20, [1] * 30)
server.run(100)
if server.wrong:
    sys.exit(f"BUG: {server.wrong[0]}")
