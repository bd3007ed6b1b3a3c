"""Different prompts, one after another, fill the pool with cached states."""

from cpu_server import QWEN3_NEXT, Server
from setup_scripts import serve

server = Server(
    QWEN3_NEXT,
    max_total_tokens=256,
    context_length=32,
    max_mamba_cache_size=4,
    mamba_radix_cache_strategy="no_buffer",
    disable_overlap_schedule=True,
)
for token in range(1, 8):
    serve(server, str(token), [token] * 4, [1])
