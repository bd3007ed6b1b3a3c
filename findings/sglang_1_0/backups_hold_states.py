"""A prefill is admitted with no count of the states that unfinished backups have locked."""

import sys

import torch
from cpu_server import QWEN3_NEXT, Server
from sglang.srt.mem_cache.kv.state_storage import StateSlotsExhausted

LATE_TURNS = 8
turn = 0


def record(event, *_):
    event.turn = turn


# A copy to the host ends so many turns after it starts, and at once if it is waited for.
torch.cpu.Event.record = record
torch.cpu.Event.query = lambda event: turn >= event.turn + LATE_TURNS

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
    for turn in range(60):  # noqa: B007
        server.run(1)
except StateSlotsExhausted as error:
    sys.exit(f"BUG: the scheduler dies in turn {turn}: {str(error).splitlines()[0]}")
