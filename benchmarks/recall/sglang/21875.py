"""A streaming session is closed in the middle of a turn."""

import sys

from cpu_server import LLAMA, Server
from setup_scripts import run
from sglang.srt.managers.io_struct import CloseSessionReqInput, OpenSessionReqInput, SessionParams

server = Server(LLAMA, max_total_tokens=64, context_length=32, enable_streaming_session=True)
server.inbox.append(OpenSessionReqInput(capacity_of_str_len=0, session_id="s", streaming=True))
server.ask("A", [1] * 4, [1] * 12, session_params=SessionParams(id="s"))
run(server, 4)
server.inbox.append(CloseSessionReqInput(session_id="s"))
server.ask("B", [2] * 4, [2] * 4)
run(server, 6)
if server.wrong:
    sys.exit(f"BUG: {server.wrong[0]}")
