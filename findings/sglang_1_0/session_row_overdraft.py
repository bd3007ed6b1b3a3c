"""A streaming session keeps the row of its preempted request, which admission counts as free."""

import sys

from cpu_server import LLAMA, Server
from sglang.srt.managers.io_struct import OpenSessionReqInput, SessionParams

server = Server(
    LLAMA,
    max_total_tokens=256,
    context_length=128,
    enable_streaming_session=True,
    enable_priority_scheduling=True,
    max_running_requests=2,
)
server.inbox.append(OpenSessionReqInput(capacity_of_str_len=0, session_id="s", streaming=True))
server.ask("A", [1], [2] * 10, session_params=SessionParams(id="s"), priority=0)
server.run(3)
server.ask("B", [3], [4], priority=100)
server.ask("C", [5], [6], priority=100)
try:
    server.run(5)
except RuntimeError as error:
    if "alloc_req_slots" not in str(error):
        raise
    sys.exit(f"BUG: the scheduler dies: {error}")
