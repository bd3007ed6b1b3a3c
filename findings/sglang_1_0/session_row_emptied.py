"""A streaming session's request goes on with no hit, in a row that must not be empty."""

import sys

from cpu_server import LLAMA, Server, eagle
from sglang.srt.managers.io_struct import OpenSessionReqInput, SessionParams

server = Server(
    LLAMA,
    max_total_tokens=11,
    context_length=11,
    enable_streaming_session=True,
    enable_mixed_chunk=True,
    **eagle(steps=3),
)
for name in "st":
    server.inbox.append(OpenSessionReqInput(capacity_of_str_len=0, session_id=name, streaming=True))
server.ask("A", [1], [1, 1], session_params=SessionParams(id="s"))
server.run(1)
server.ask("B", [1], [1, 1])
server.run(2)
server.ask("C", [1], [1, 1], session_params=SessionParams(id="t"))
try:
    server.run(5)
except AssertionError as error:
    if "reused row" not in str(error):
        raise
    sys.exit(f"BUG: the scheduler dies: {error}")
