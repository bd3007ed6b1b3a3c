"""The second turn of a streaming session is too long together with the first."""

from cpu_server import LLAMA, Server
from setup_scripts import serve
from sglang.srt.managers.io_struct import OpenSessionReqInput, SessionParams

server = Server(LLAMA, max_total_tokens=64, context_length=32, enable_streaming_session=True)
server.inbox.append(OpenSessionReqInput(capacity_of_str_len=0, session_id="s", streaming=True))
serve(server, "A", [1] * 12, [1] * 8, session_params=SessionParams(id="s"))
serve(server, "B", [2] * 20, [2], session_params=SessionParams(id="s"))
