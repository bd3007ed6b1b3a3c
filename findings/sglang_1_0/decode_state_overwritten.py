"""A decode server loads a host hit's state into the slot that the prefill server also writes."""

import sys

from cpu_server import QWEN3_NEXT
from decode_server import DecodeServer

server = DecodeServer(
    QWEN3_NEXT,
    max_total_tokens=400,
    context_length=390,
    max_mamba_cache_size=40,
    mamba_track_interval=64,
    disaggregation_decode_enable_radix_cache=True,
    enable_hierarchical_cache=True,
    disable_overlap_schedule=True,  # The prefill server then hears of the slot before the load.
    mamba_radix_cache_strategy="extra_buffer",
)
server.reach = 0  # Only states are copied here, so only they are checked.
states, on_host = server.tp_worker.model_runner.states(), {}


def back_up(device_pool, host_slots, device_slots, *_):
    on_host.update(zip(host_slots.tolist(), states[device_slots].tolist(), strict=True))


def load(device_pool, host_slots, device_slots, *_, **__):
    for host_slot, device_slot in zip(host_slots.tolist(), device_slots.tolist(), strict=True):
        states[device_slot] = on_host[host_slot]


for entry in server.tree_cache.cache_controller.mem_pool_host.entries:
    if entry.name == "mamba":
        entry.host_pool.backup_from_device_all_layer_physical = back_up
        entry.host_pool.load_to_device_per_layer_physical = load

# B pushes A off the device, and C then finds A's first 64 tokens on the host.
for rid, prompt in ("A", [1] * 60), ("B", [2] * 370), ("C", [1] * 100):
    server.ask(rid, prompt, [1] * 8)
    server.run(16)
if server.wrong:
    sys.exit(f"BUG: {server.wrong[0]}")
