"""With no Mamba layer, the scheduler never drains the manager's list of new block ids."""

import json
import sys
import tempfile
from pathlib import Path

import torch
from vllm import config
from vllm.sampling_params import SamplingParams
from vllm.utils.hashing import sha256
from vllm.v1 import kv_cache_interface as interface
from vllm.v1.core import kv_cache_utils
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

BLOCK, BLOCKS, LENGTH, REQUESTS = 16, 8, 64, 1000
LLAMA = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "num_hidden_layers": 1}


def new_scheduler():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(LLAMA))
        model = config.ModelConfig(folder, skip_tokenizer_init=True, max_model_len=LENGTH)
    engine = config.VllmConfig(
        model_config=model,
        device_config=config.DeviceConfig("cpu"),
        cache_config=config.CacheConfig(enable_prefix_caching=True),
        scheduler_config=config.SchedulerConfig(
            max_model_len=LENGTH, is_encoder_decoder=False, max_num_seqs=4, async_scheduling=False
        ),
    )
    engine.cache_config.block_size, engine.cache_config.num_gpu_blocks = BLOCK, BLOCKS
    spec = interface.FullAttentionSpec(
        block_size=BLOCK, num_kv_heads=1, head_size=1, dtype=torch.half
    )
    pool = interface.KVCacheConfig(BLOCKS, [], [interface.KVCacheGroupSpec(["layer"], spec)])
    return Scheduler(engine, pool, StructuredOutputManager(engine), BLOCK)


kv_cache_utils.init_none_hash(sha256)
hasher = kv_cache_utils.get_request_block_hasher(BLOCK, sha256)
scheduler = new_scheduler()
for name in map(str, range(REQUESTS)):
    scheduler.add_request(
        Request(name, [1], SamplingParams(max_tokens=1), None, block_hasher=hasher)
    )
    output = ModelRunnerOutput(req_ids=[name], req_id_to_index={name: 0}, sampled_token_ids=[[1]])
    scheduler.update_from_output(scheduler.schedule(), output)
assert not scheduler.requests
if (kept := len(scheduler.kv_cache_manager.take_new_block_ids())) > BLOCKS:
    sys.exit(f"BUG: an idle scheduler with {BLOCKS} blocks holds a list of {kept} block ids")
