"""What several entries' scripts add to the findings' setup."""

from unittest import mock

from setup_core import run_until_idle, start, submit
from vllm.sampling_params import SamplingParams
from vllm.v1.request import Request, RequestStatus


def offer(scheduler, **tokens_by_name):
    """Have the connector offer an asynchronous load to each named request, and to no other."""

    def look_up(request, local_tokens):
        tokens = max(tokens_by_name.get(request.request_id, 0) - local_tokens, 0)
        return tokens, tokens > 0

    scheduler.connector.get_num_new_matched_tokens = look_up


def abort(scheduler, name):
    scheduler.finish_requests(name, RequestStatus.FINISHED_ABORTED)


def blocks_of(scheduler, name):
    """Return the blocks that a request holds in the first group, less the null block."""
    return set(scheduler.kv_cache_manager.get_block_ids(name)[0]) - {0}


def start_with(layers, *args, **options):
    """Start an engine with ready-made layers, where `start` takes only their kinds."""
    with mock.patch("setup_core.layer_of", lambda layer, block_size: layer):
        return start(layers, *args, **options)


def submit_with(engine, name, tokens, **fields):
    """Submit a request for one token, with fields that `submit` does not take."""
    sampling, hasher = SamplingParams(max_tokens=1), engine.request_block_hasher
    engine.add_request(Request(name, list(tokens), sampling, None, block_hasher=hasher, **fields))


def leave_on_the_cpu(engine, *prompts):
    """Serve prompts one by one, and then empty the GPU's cache."""
    for number, prompt in enumerate(prompts):
        submit(engine, f"earlier {number}", prompt)
        assert run_until_idle(engine, steps_max=20)
    assert engine.reset_prefix_cache()


def admission(engine, name):
    """Return what the worker was told when a request first ran."""
    plans = engine.model_executor.plans
    return next(new for plan in plans for new in plan.scheduled_new_reqs if new.req_id == name)
