"""A streaming session keeps draft KV that was made with a token past the end of its turn."""

import sys

from cpu_server import LLAMA, Server, eagle
from sglang.srt.managers.io_struct import OpenSessionReqInput, SessionParams

server = Server(
    LLAMA, max_total_tokens=256, context_length=128, enable_streaming_session=True, **eagle(3)
)
server.inbox.append(OpenSessionReqInput(capacity_of_str_len=0, session_id="s", streaming=True))
server.ask("A", [1], [1] * 3, session_params=SessionParams(id="s"))
server.run(8)
server.ask("B", [2], [1], history=[1] * 4, session_params=SessionParams(id="s"))
server.run(8)
if server.wrong:
    sys.exit(f"BUG: {server.wrong[0]}")
