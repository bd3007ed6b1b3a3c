"""A decode server retracts a request, which is then aborted."""

import sys

from cpu_server import LLAMA
from decode_server import DecodeServer
from setup_scripts import run
from sglang.srt.managers.io_struct import AbortReq

server = DecodeServer(LLAMA, max_total_tokens=32, context_length=30)
server.ask("A", [1] * 4, [1] * 20)
server.ask("B", [2] * 4, [2] * 20)
run(server, 17)
[retracted] = server.disagg_decode_prealloc_queue.retracted_queue
server.inbox.append(AbortReq(rid=retracted.rid))
run(server, 2)
if retracted.kv.retraction_backup is not None:
    sys.exit(f"BUG: {retracted.rid} was aborted, and still holds the copy of its KV")
