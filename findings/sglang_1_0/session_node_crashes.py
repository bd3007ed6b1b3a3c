"""A streaming session's request has no node of the tree, and code that expects one is given it."""

import sys

from cpu_server import LLAMA, Server
from sglang.srt.managers.io_struct import OpenSessionReqInput, SessionParams

server = Server(
    LLAMA,
    max_total_tokens=256,
    context_length=128,
    enable_streaming_session=True,
    schedule_policy="dfs-weight",
)
server.inbox.append(OpenSessionReqInput(capacity_of_str_len=0, session_id="s", streaming=True))
server.ask("A", [1], [2], session_params=SessionParams(id="s"))
server.run(5)
server.ask("B", [3], [4], history=[1, 2], session_params=SessionParams(id="s"))
try:
    server.run(5)
except TypeError as error:
    sys.exit(f"BUG: the scheduler dies: {error}")
