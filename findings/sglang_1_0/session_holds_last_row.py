"""When idle sessions hold every request's row, not even their own next turns are admitted."""

import sys

from cpu_server import LLAMA, Server
from sglang.srt.managers.io_struct import OpenSessionReqInput, SessionParams

server = Server(
    LLAMA,
    max_total_tokens=256,
    context_length=128,
    enable_streaming_session=True,
    max_running_requests=2,
)
for name in "st":
    server.inbox.append(OpenSessionReqInput(capacity_of_str_len=0, session_id=name, streaming=True))
    server.ask(name, [1], [2], session_params=SessionParams(id=name))
server.run(5)
server.ask("next", [3], [4], history=[1, 2], session_params=SessionParams(id="s"))
server.run(300)
if "next" not in server.endings:
    sys.exit("BUG: the next turn of an idle session waits on an idle server")
