"""Two samples of one prompt have one arrival time, so each in turn is preempted for the other."""

import sys
from copy import copy

from setup_core import NoModel, run_until_idle, start
from vllm.sampling_params import SamplingParams
from vllm.v1.engine import EngineCoreRequest
from vllm.v1.request import Request

run_a_step = NoModel.execute_model


def sample_apart(executor, plan, non_block):
    output = run_a_step(executor, plan, non_block).result()
    for name, tokens in zip(output.req_ids, output.sampled_token_ids, strict=True):
        tokens[:] = [int(name)] * len(tokens)
    return executor.step


NoModel.execute_model = sample_apart
scheduling = {
    "policy": "priority",
    "scheduler_reserve_full_isl": False,
    "max_num_batched_tokens": 32,
}
engine = start(["full", "state"], blocks=11, length=128, scheduling=scheduling)
parent = EngineCoreRequest(
    request_id="parent",
    prompt_token_ids=[7] * 8,
    mm_features=None,
    sampling_params=SamplingParams(max_tokens=110),
    pooling_params=None,
    arrival_time=0.0,
    lora_request=None,
    cache_salt=None,
    data_parallel_rank=None,
)
for name in "1", "2":  # As vLLM's front end does for n=2.
    child = copy(parent)
    child.request_id = name
    engine.add_request(Request.from_engine_core_request(child, engine.request_block_hasher))
if not run_until_idle(engine, steps_max=5000):
    stuck = [(each.num_preemptions, each.num_tokens) for each in engine.scheduler.requests.values()]
    sys.exit(f"BUG: neither ends; their preemptions and lengths are {stuck}")
