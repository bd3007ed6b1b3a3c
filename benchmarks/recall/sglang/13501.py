"""A prefetch finds its pages in storage, and then cannot read them."""

import os
import tempfile
import time

from cpu_server import LLAMA, Server
from page_hashes import hash_pages_in_python
from setup_scripts import run
from sglang.srt.mem_cache.hicache_storage import HiCacheFile

hash_pages_in_python()
HiCacheFile.exists = lambda *_: True  # As if each file went between the query and the read.
with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
    os.environ["SGLANG_HICACHE_FILE_BACKEND_STORAGE_DIR"] = folder
    server = Server(
        LLAMA,
        page_size=16,
        max_total_tokens=1024,
        context_length=512,
        enable_hierarchical_cache=True,
        hicache_storage_backend="file",
        hicache_storage_prefetch_policy="wait_complete",
    )
    server.ask("A", [1] * 300, [1])
    for _ in range(40):
        run(server, 1)
        time.sleep(0.05)  # The prefetch runs in other threads.
