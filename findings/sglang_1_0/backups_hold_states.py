"""A prefill is admitted with no count of the states that unfinished backups have locked."""

import sys

from cpu_server import QWEN3_NEXT, Server
from late_backups import LateBackups
from sglang.srt.mem_cache.kv.state_storage import StateSlotsExhausted

backups = LateBackups(late_turns=8)
server = Server(
    QWEN3_NEXT,
    page_size=64,
    max_total_tokens=4096,
    context_length=1024,
    max_mamba_cache_size=16,
    mamba_radix_cache_strategy="extra_buffer",
    enable_hierarchical_cache=True,
    hicache_write_policy="write_through",
)
for token in range(1, 16):
    server.ask(str(token), [token] * 65, [1])
try:
    backups.run(server, turns=60)
except StateSlotsExhausted as error:
    sys.exit(f"BUG: the scheduler dies in turn {backups.turn}: {str(error).splitlines()[0]}")
