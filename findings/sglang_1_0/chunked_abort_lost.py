"""A half-prefilled request's abort is only noted, and a pause that retracts it drops the note."""

import sys

from cpu_server import LLAMA, Server
from sglang.srt.managers import io_struct

server = Server(
    LLAMA,
    max_total_tokens=256,
    context_length=128,
    chunked_prefill_size=8,
    prefill_decode_interval=2,
)
server.ask("A", [1], [1] * 20)
server.run(1)
server.ask("B", [2] * 30, [2] * 40)
server.run(4)  # The last of these is a decode, for which B's next chunk waits.
assert server.chunked_req.rid == "B"
server.inbox += [
    io_struct.AbortReq(rid="B"),
    io_struct.PauseGenerationReqInput(mode="retract"),
    io_struct.ContinueGenerationReqInput(torch_empty_cache=False),
]
server.run(100)
if len(server.outputs["B"]) == 40:
    sys.exit(f"BUG: B was aborted in its prefill, and generates {len(server.outputs['B'])} tokens")
