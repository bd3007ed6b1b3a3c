"""A streaming session resumes a retracted request from a state that is one token further on."""

import sys

from cpu_server import QWEN3_NEXT, Server, scheduler
from sglang.srt.managers.io_struct import OpenSessionReqInput, SessionParams

# SGLang's own switch, in place of a full pool.
scheduler.TEST_RETRACT, scheduler.TEST_RETRACT_INTERVAL = True, 4
server = Server(
    QWEN3_NEXT,
    max_total_tokens=256,
    context_length=128,
    max_mamba_cache_size=32,
    enable_streaming_session=True,
)
server.inbox.append(OpenSessionReqInput(capacity_of_str_len=0, session_id="s", streaming=True))
server.ask("A", [1] * 2, [2] * 20)
server.ask("B", [3] * 8, [4] * 20, session_params=SessionParams(id="s"))
server.run(8)
if server.wrong:
    sys.exit(f"BUG: {server.wrong[0]}")
