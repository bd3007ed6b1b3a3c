"""The last decoding request is aborted for memory that unfinished backups would soon give back."""

import sys

import torch
from cpu_server import Server, eagle, gemma

LATE_TURNS = 4
turn = 0


def record(event, *_):
    event.turn = turn


# A copy to the host ends so many turns after it starts, and at once if it is waited for.
torch.cpu.Event.record = record
torch.cpu.Event.query = lambda event: turn >= event.turn + LATE_TURNS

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
server.run(1)
server.ask("B", [2] * 27, [1] * 8)
for turn in range(1, 20):  # noqa: B007
    server.run(1)
if server.endings["B"]["type"] == "abort":
    sys.exit(f"BUG: B fits alone, and fails: {server.endings['B']['message']}")
