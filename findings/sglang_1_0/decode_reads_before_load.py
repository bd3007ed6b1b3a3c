"""A decode server swaps a request's KV for the tree's equal KV, which is still being loaded."""

import sys

import torch
from cpu_server import LLAMA
from decode_server import DecodeServer, Receiver

server = DecodeServer(
    LLAMA,
    max_total_tokens=64,
    context_length=60,
    disaggregation_decode_enable_radix_cache=True,
    enable_hierarchical_cache=True,
    disable_overlap_schedule=True,
)
_, marks, *_ = next(server.tp_worker.model_runner.layers())
on_host, loading = {}, {}


def back_up(device_pool, host_slots, device_slots, *_):
    on_host.update(zip(host_slots.tolist(), marks[device_slots].tolist(), strict=True))


def start_load(device_pool, host_slots, device_slots, *_, **__):
    loading.update(zip(device_slots.tolist(), host_slots.tolist(), strict=True))


def end_loads(*_):
    while loading:
        device_slot, host_slot = loading.popitem()
        marks[device_slot] = on_host[host_slot]


def run(turns):
    for _ in range(turns):
        server.run(1)
        end_loads()


# A load ends with the turn in which it starts, or as soon as a step or the host waits for it.
(entry,) = server.tree_cache.cache_controller.mem_pool_host.entries
entry.host_pool.backup_from_device_all_layer_physical = back_up
entry.host_pool.load_to_device_per_layer_physical = start_load
server.tp_worker.set_hicache_consumer = lambda index: index >= 0 and end_loads()
torch.cpu.Event.query = lambda event: not loading
torch.cpu.Event.synchronize = end_loads

# While A's transfer goes on, B caches the same prompt, and C pushes that to the host.
Receiver.slow_rooms = (1,)
for rid, prompt in ("A", [1] * 12), ("B", [1] * 12), ("C", [2] * 46):
    server.ask(rid, prompt, [1] * 3)
    run(6)
Receiver.slow_rooms = ()
server.ask("D", [1] * 13, [1] * 3)
run(6)
if server.wrong:
    sys.exit(f"BUG: {server.wrong[0]}")
