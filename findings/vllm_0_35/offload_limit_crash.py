"""A request's own max_offload_tokens fails an assertion when its partial block is stored."""

import sys

from setup_core import offloading, run_until_idle, start
from vllm.sampling_params import SamplingParams
from vllm.v1.request import Request

connector = offloading("OffloadingConnector", cpu_blocks=100)
engine = start(
    ["full", "state"], 20, length=64, cache={"prefix_match_unit": 4}, kv_transfer_config=connector
)
sampling = SamplingParams(
    max_tokens=2, extra_args={"kv_transfer_params": {"max_offload_tokens": 16}}
)
engine.add_request(
    Request("A", list(range(30)), sampling, None, block_hasher=engine.request_block_hasher)
)
try:
    run_until_idle(engine)
except AssertionError:
    sys.exit("BUG: schedule raises AssertionError, which ends the engine")
