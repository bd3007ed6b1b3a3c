"""The blocks that a request decoded are missing from the CPU when its next turn comes."""

import sys

from setup_core import offloading, start, submit
from setup_more import admission

connector = offloading("OffloadingConnector", cpu_blocks=100, offload_prompt_only=False)
options = {"kv_transfer_config": connector, "scheduling": {"async_scheduling": True}}
engine = start(["full"], blocks=8, length=64, **options)
for name, prompt in ("A", [7] * 20), ("B", [7] * 20 + [1] * 30):
    assert engine.reset_prefix_cache()
    submit(engine, name, prompt, max_tokens=32)
    for _ in range(50):
        engine.step_fn()
hit = admission(engine, "B").num_computed_tokens
if hit < 48:
    sys.exit(f"BUG: B finds {hit} tokens on the CPU, of the 48 in A's whole blocks")
