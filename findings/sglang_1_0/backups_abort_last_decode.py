"""The last decoding request is aborted for memory that unfinished backups would soon give back."""

import sys

from cpu_server import Server, eagle, gemma
from late_backups import LateBackups

backups = LateBackups(late_turns=4)
Server.reach = 0
server = Server(
    gemma(window=22),
    page_size=4,
    max_total_tokens=128,
    swa_full_tokens_ratio=0.5,
    context_length=60,
    chunked_prefill_size=-1,
    disable_overlap_schedule=True,
    enable_hierarchical_cache=True,
    hicache_write_policy="write_through",
    **eagle(steps=3),
)
server.ask("A", [1] * 29, [1])
backups.run(server, turns=1)
server.ask("B", [2] * 27, [1] * 8)
backups.run(server, turns=19)
if server.endings["B"]["type"] == "abort":
    sys.exit(f"BUG: B fits alone, and fails: {server.endings['B']['message']}")
