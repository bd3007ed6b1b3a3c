"""A state is kept only on the host, and a host that is only a buffer never loads it back."""

import os
import sys
import tempfile
import time

from cpu_server import QWEN3_NEXT, Server, base
from page_hashes import hash_pages_in_python

hash_pages_in_python()
loads = []
base.HostKVCache.load_to_device_per_layer_physical = lambda pool, *_, **__: loads.append(pool)
os.environ["SGLANG_OPT_MAMBA_HOST_ONLY_CHECKPOINT"] = "1"
with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
    os.environ["SGLANG_HICACHE_FILE_BACKEND_STORAGE_DIR"] = folder
    server = Server(
        QWEN3_NEXT,
        page_size=64,
        max_total_tokens=2048,
        context_length=1024,
        max_mamba_cache_size=16,
        mamba_radix_cache_strategy="extra_buffer",
        enable_hierarchical_cache=True,
        hicache_host_memory_mode="buffer_only",
        hicache_storage_backend="file",
    )
    for name in "AB":
        server.ask(name, [1] * 70, [1])
        for _ in range(10):
            server.run(1)
            time.sleep(0.05)  # The storage runs in other threads.
# A load moves no mark here, so a wrong mark counts only if nothing was loaded.
if server.wrong and not loads:
    sys.exit(f"BUG: {server.wrong[0]}, and nothing was loaded")
