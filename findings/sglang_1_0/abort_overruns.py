"""An abort skips the cap on a request's output."""

import sys

from cpu_server import LLAMA, Server, eagle
from sglang.srt.managers.io_struct import AbortReq

server = Server(LLAMA, max_total_tokens=256, context_length=128, **eagle(steps=3))
server.ask("A", [1, 2, 3], [1, 1])
server.run(2)
server.inbox.append(AbortReq(rid="A"))
server.run(5)
if len(server.outputs["A"]) > 2:
    sys.exit(f"BUG: A asked for 2 tokens, and got {server.outputs['A']}")
