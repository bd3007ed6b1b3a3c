"""A decode server that caches only prompts resumes a request whose prompt has left the window."""

from cpu_server import gemma
from decode_server import DecodeServer
from setup_scripts import run, use_python_core

use_python_core()
server = DecodeServer(
    gemma(window=4),
    page_size=2,
    max_total_tokens=48,
    swa_full_tokens_ratio=1.0,
    context_length=46,
    disaggregation_decode_enable_radix_cache=True,
    disaggregation_decode_radix_cache_prompt_only=True,
)
server.ask("A", [1] * 4, [1] * 32)
run(server, 4)
server.ask("B", [2] * 8, [2] * 20)  # It is retracted, and A evicts its prompt.
run(server, 80)
