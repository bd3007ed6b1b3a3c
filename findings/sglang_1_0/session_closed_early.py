"""A retraction ends a streaming session's turn, so a close frees the KV of a running request."""

import sys

from cpu_server import Server, gemma
from sglang.srt.managers import io_struct

server = Server(
    gemma(window=8), max_total_tokens=256, context_length=128, enable_streaming_session=True
)
server.inbox += [
    io_struct.OpenSessionReqInput(capacity_of_str_len=0, session_id="s", streaming=True)
]
server.ask("A", [1] * 4, [2] * 20, session_params=io_struct.SessionParams(id="s"))
server.run(4)
server.inbox += [io_struct.PauseGenerationReqInput(mode="retract")]
server.inbox += [io_struct.ContinueGenerationReqInput(torch_empty_cache=False)]
server.run(4)
server.inbox += [io_struct.CloseSessionReqInput(session_id="s")]
server.run(2)
if server.wrong:
    sys.exit(f"BUG: {server.wrong[0]}")
