"""A hit on a long prompt finds the pool of states full, in a model with windows and states."""

import cpu_server
from cpu_server import Runner, Server, nothing
from setup_scripts import run, serve

text = cpu_server.SIZES | {"local_layer_ids": [0], "sliding_window_size": 8, "use_sconv": True}
inkling = {
    "architectures": ["InklingForConditionalGeneration"],
    "model_type": "inkling_mm_model",
    "text_config": text,
    "sliding_window": 8,
}
cpu_server.SIZES = {}  # This model takes its sizes in `text_config` alone.
Runner.scan = nothing  # This model's states have no part to mark.
server = Server(
    inkling,
    page_size=64,
    max_total_tokens=4096,
    swa_full_tokens_ratio=1.0,
    context_length=512,
    max_mamba_cache_size=10,
)
for token in range(1, 11):
    serve(server, str(token), [token] * 129, [1])
server.ask("takes the last slots", [11], [1] * 20)
run(server, 2)
serve(server, "again", [10] * 129, [1])
