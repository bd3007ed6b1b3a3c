"""A session's request keeps a state slot while it waits, and a flush gives that slot to another."""

import sys

from cpu_server import QWEN3_NEXT, Server
from sglang.srt.managers import io_struct

server = Server(QWEN3_NEXT, max_total_tokens=128, context_length=120, max_mamba_cache_size=32)
server.ask("A", [1] * 64, [2])  # It leaves a state to hit.
server.run(4)
server.ask("B", [3] * 20, [4] * 30)
server.run(2)
server.inbox += [io_struct.OpenSessionReqInput(capacity_of_str_len=0, session_id="s")]
server.ask("C", [1] * 110, [5] * 3, session_params=io_struct.SessionParams(id="s"))
server.run(2)  # It does not fit beside B.
server.inbox += [io_struct.PauseGenerationReqInput(mode="retract"), io_struct.FlushCacheReqInput()]
server.run(1)
pool = server.token_to_kv_pool_allocator.state_slots
holders = [req.rid for req in server.waiting_queue if req.kv.holds_mamba]
if holders and pool.available_size() == 32:
    sys.exit(f"BUG: after the flush all 32 states are free, and {holders[0]} still holds one")
