"""After a pause, a decode server counts a request's output and all of its `max_new_tokens` too."""

import sys

from cpu_server import LLAMA
from decode_server import DecodeServer
from sglang.srt.managers import io_struct

server = DecodeServer(LLAMA, max_total_tokens=128, context_length=120)
server.ask("A", [1] * 10, [2] * 100)
server.run(50)
server.inbox += [io_struct.PauseGenerationReqInput(mode="retract")]
server.inbox += [io_struct.ContinueGenerationReqInput(torch_empty_cache=False)]
server.run(300)
if server.disagg_decode_prealloc_queue.queue:
    generated = len(server.outputs["A"])
    sys.exit(f"BUG: A needs 110 of 128 slots, and waits on an idle server after {generated} tokens")
