"""A session's request keeps a hit's state slot as it waits. If the hit goes, nothing wipes it."""

import sys

from cpu_server import QWEN3_NEXT, Server
from sglang.srt.managers.io_struct import OpenSessionReqInput, SessionParams

server = Server(QWEN3_NEXT, max_total_tokens=128, context_length=125, max_mamba_cache_size=16)
server.tp_worker.model_runner.states().fill_(7)  # As once every slot has been used.
server.ask("A", [1] * 64, [2])  # It leaves a state to hit.
server.run(4)
server.ask("B", [3] * 20, [4] * 100)  # It keeps C waiting, and in the end evicts that state.
server.run(2)
server.inbox.append(OpenSessionReqInput(capacity_of_str_len=0, session_id="s"))
server.ask("C", [1] * 110, [5] * 3, session_params=SessionParams(id="s"))
server.run(120)
if server.wrong:
    sys.exit(f"BUG: {server.wrong[0]}")
