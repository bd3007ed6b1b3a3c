"""A child on its way to storage pins a parent that the full host cannot take, and none is freed."""

import os
import sys
import tempfile
import time

from cpu_server import LLAMA, Server
from page_hashes import hash_pages_in_python
from sglang.srt.mem_cache.hicache_storage import HiCacheFile

hash_pages_in_python()
write = HiCacheFile.set


def slow_write(*arguments):
    """Take a second for a page, so that no race decides whether it is still on its way."""
    time.sleep(1)
    return write(*arguments)


HiCacheFile.set = slow_write
Server.reach = 0
with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
    os.environ["SGLANG_HICACHE_FILE_BACKEND_STORAGE_DIR"] = folder
    server = Server(
        LLAMA,
        page_size=16,
        max_total_tokens=1024,
        context_length=990,
        chunked_prefill_size=256,
        enable_hierarchical_cache=True,
        hicache_ratio=0.2,
        hicache_write_policy="write_back",
        hicache_storage_backend="file",
        hicache_storage_prefetch_policy="best_effort",
    )
    server.ask("A", [1] * 300, [1])
    server.run(5)
    server.ask("B", [2] * 900, [1])
    try:
        server.run(20)
    except RuntimeError as error:
        if "out of memory" not in str(error):
            raise
        sys.exit(f"BUG: the scheduler dies: {' '.join(str(error).splitlines())}")
