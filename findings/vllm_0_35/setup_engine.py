"""vLLM 0.35.0's scheduler on a CPU, with nothing of kvproof's."""

import json
import tempfile
from pathlib import Path

import torch
from vllm import config
from vllm.distributed.kv_transfer.kv_connector.v1 import base
from vllm.sampling_params import SamplingParams
from vllm.utils.hashing import sha256
from vllm.v1 import kv_cache_interface as interface
from vllm.v1.core import kv_cache_utils
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

BLOCK = 16
LLAMA = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "num_hidden_layers": 1}
kv_cache_utils.init_none_hash(sha256)


class Connector(base.KVConnectorBase_V1, base.SupportsHMA):
    """Offers all the whole blocks of the first prompt, and loads them asynchronously."""

    loading = None

    def get_num_new_matched_tokens(self, request, num_computed_tokens):
        return (0, False) if self.loading else ((request.num_tokens - 1) // BLOCK * BLOCK, True)

    def update_state_after_alloc(self, request, blocks, num_external_tokens):
        self.loading = self.loading or [block for block in blocks.get_block_ids()[0] if block]

    def build_connector_meta(self, scheduler_output):
        return base.KVConnectorMetadata()

    def request_finished_all_groups(self, request, block_ids):
        return False, None

    start_load_kv = wait_for_layer_load = save_kv_layer = wait_for_save = None


def new_scheduler(blocks, length, kind="full", drafts=0, connector=False, **options):
    """Build a scheduler with `blocks` usable blocks, which vLLM must accept for `length` tokens."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(LLAMA))
        model = config.ModelConfig(folder, skip_tokenizer_init=True, max_model_len=length)
    transfer = config.KVTransferConfig(
        "Connector",
        kv_connector_module_path=__name__,
        kv_role="kv_consumer",
        kv_load_failure_policy="recompute",
    )
    options = {
        "async_scheduling": False,
        "enable_chunked_prefill": True,
        "max_num_seqs": 4,
        **options,
    }
    engine = config.VllmConfig(
        model_config=model,
        device_config=config.DeviceConfig("cpu"),
        cache_config=config.CacheConfig(enable_prefix_caching=True),
        scheduler_config=config.SchedulerConfig(
            max_model_len=length, is_encoder_decoder=False, **options
        ),
        speculative_config=config.SpeculativeConfig(method="ngram", num_speculative_tokens=drafts)
        if drafts
        else None,
        kv_transfer_config=transfer if connector else None,
    )
    engine.cache_config.block_size, engine.cache_config.num_gpu_blocks = BLOCK, blocks + 1
    spec = interface.AttentionSpec(block_size=BLOCK, num_kv_heads=1, head_size=1, dtype=torch.half)
    policy = managers.FullAttentionManager.config()
    if kind == "window":
        policy = managers.SlidingWindowManager.config(sliding_window=BLOCK)
    elif kind == "state":
        spec = interface.MambaSpec(block_size=BLOCK, shapes=((1,),), dtypes=(torch.half,))
        policy = managers.MambaManager.config(enable_prefix_caching=True)
    group = interface.KVCacheGroup({"layer": spec}, policy, BLOCK)
    assert group.max_allocated_blocks_per_request(engine) <= blocks
    pool = interface.KVCacheConfig(blocks + 1, [], [group], prefix_cache_retention_interval=0)
    scheduler_type = engine.scheduler_config.get_scheduler_cls()
    return scheduler_type(engine, pool, StructuredOutputManager(engine), BLOCK)


def submit(scheduler, name, tokens, max_tokens, priority=0):
    hasher = kv_cache_utils.get_request_block_hasher(BLOCK, sha256)
    sampling = SamplingParams(max_tokens=max_tokens)
    scheduler.add_request(
        Request(name, tokens, sampling, None, priority=priority, block_hasher=hasher)
    )


def schedule(scheduler):
    """Return a step's plan, and the output that a model would give for it."""
    plan = scheduler.schedule()
    names = list(plan.num_scheduled_tokens)
    sampled = [[] if scheduler.requests[name].is_prefill_chunk else [1] for name in names]
    return plan, ModelRunnerOutput(req_ids=names, sampled_token_ids=sampled)


def step(scheduler, connector_output=None):
    plan, output = schedule(scheduler)
    output.kv_connector_output = connector_output
    scheduler.update_from_output(plan, output)
    return plan
