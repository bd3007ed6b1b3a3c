"""vLLM 0.35.0's EngineCore on a CPU, with no model and nothing of kvproof's."""

import json
import tempfile
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from unittest import mock

import torch
from vllm import config
from vllm.distributed.kv_transfer.kv_connector.v1.offloading import common as native
from vllm.platforms import current_platform
from vllm.sampling_params import SamplingParams
from vllm.v1 import kv_cache_interface as interface
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.engine.core import EngineCore
from vllm.v1.executor.uniproc_executor import UniProcExecutor
from vllm.v1.outputs import KVConnectorOutput, ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.simple_kv_offload import metadata as simple

BLOCK_BYTES = 4096
WINDOW = 16


class NoModel(UniProcExecutor):
    """Keeps each plan, and samples token 1. A connector's copies end one step after their plan."""

    layers = None  # `start` sets them.

    def _init_executor(self):
        self.plans = []
        self.prefill_lengths = {}

    def collective_rpc(self, method, *args, **kwargs):
        answers = {
            "get_kv_cache_layer_configs": [self.layers],
            "get_supported_kv_cache_layouts": [["LBHNC"]],
            "determine_available_memory": [2**32],
            "compile_or_warm_up_model": [],
        }
        return answers.get(method, [None])

    def execute_model(self, plan, non_block):
        ended = ends_of_copies(self.plans[-1].kv_connector_metadata) if self.plans else None
        self.plans.append(plan)
        running = plan.scheduled_cached_reqs
        computed = dict(zip(running.req_ids, running.num_computed_tokens, strict=True))
        for new in plan.scheduled_new_reqs:
            computed[new.req_id] = new.num_computed_tokens
            self.prefill_lengths[new.req_id] = len(new.prefill_token_ids)
        tokens = {
            name: [1] if computed[name] + count >= self.prefill_lengths[name] else []
            for name, count in plan.num_scheduled_tokens.items()
        }
        self.step = Future()
        self.step.set_result(
            ModelRunnerOutput(list(tokens), list(tokens.values()), kv_connector_output=ended)
        )
        return self.step

    def sample_tokens(self, grammar_output, non_block):
        return self.step


def ends_of_copies(orders):
    """Return what a connector's worker reports once it has carried these orders out."""
    if isinstance(orders, native.OffloadingConnectorMetadata):
        jobs = dict.fromkeys([*orders.store_jobs, *orders.load_jobs], 1)
        return KVConnectorOutput(
            finished_recving={job.req_id for job in orders.load_jobs.values() if not job.sync},
            kv_connector_worker_meta=native.OffloadingWorkerMetadata(jobs),
        )
    if isinstance(orders, simple.SimpleCPUOffloadMetadata) and orders.store_gpu_blocks:
        report = simple.SimpleCPUOffloadWorkerMetadata({orders.store_event: 1})
        return KVConnectorOutput(kv_connector_worker_meta=report)
    return None


def layer_of(kind, block_size):
    if kind == "state":
        page = interface.MambaSpec(
            block_size=block_size, shapes=((BLOCK_BYTES,),), dtypes=(torch.uint8,)
        )
        manager = managers.MambaManager.config(enable_prefix_caching=True)
        return interface.KVCacheLayerConfig(manager, page)
    head = BLOCK_BYTES // (4 * block_size)
    page = interface.AttentionSpec(
        block_size=block_size, num_kv_heads=1, head_size=head, dtype=torch.half
    )
    manager = managers.FullAttentionManager.config()
    if kind == "window":
        manager = managers.SlidingWindowManager.config(sliding_window=WINDOW)
    return interface.KVCacheLayerConfig(manager, page)


def offloading(name, cpu_blocks, **more):
    extra = {"cpu_bytes_to_use": cpu_blocks * BLOCK_BYTES, **more}
    return config.KVTransferConfig(name, kv_role="kv_both", kv_connector_extra_config=extra)


def start(kinds, blocks, length, cache=None, scheduling=None, eagle_drafts=0, **more):
    """Start an engine with `blocks` usable blocks, which vLLM must accept for `length` tokens."""
    cache = {"block_size": 16, "enable_extensible_kv_cache": False, **(cache or {})}
    scheduling = {"async_scheduling": False, "max_num_seqs": 8, **(scheduling or {})}
    NoModel.layers = {
        f"model.layers.{at}": layer_of(kind, cache["block_size"]) for at, kind in enumerate(kinds)
    }
    with tempfile.TemporaryDirectory() as folder:
        llama = {"architectures": ["LlamaForCausalLM"], "model_type": "llama"}
        Path(folder, "config.json").write_text(json.dumps(llama))
        model = config.ModelConfig(folder, skip_tokenizer_init=True, max_model_len=length)
        if eagle_drafts:
            more["speculative_config"] = config.SpeculativeConfig(
                method="eagle",
                model=folder,
                num_speculative_tokens=eagle_drafts,
                target_model_config=model,
                target_parallel_config=config.ParallelConfig(),
            )
    # With no GPU, vLLM would merge the groups into one.
    with mock.patch.object(type(current_platform), "support_hybrid_kv_cache", return_value=True):
        settings = config.VllmConfig(
            model_config=model,
            device_config=config.DeviceConfig("cpu"),
            cache_config=config.CacheConfig(num_gpu_blocks_override=blocks + 1, **cache),
            scheduler_config=config.SchedulerConfig(
                max_model_len=length, is_encoder_decoder=False, **scheduling
            ),
            **more,
        )
    return EngineCore(settings, NoModel, False)


def submit(engine, name, tokens, max_tokens=1):
    sampling = SamplingParams(max_tokens=max_tokens)
    request = Request(name, list(tokens), sampling, None, block_hasher=engine.request_block_hasher)
    engine.add_request(request)


def step(engine):
    """Run one step, and return its plan."""
    engine.step()
    return engine.model_executor.plans[-1]


def run_until_idle(engine, steps_max=1000):
    """Return whether the engine came to rest."""
    for _ in range(steps_max):
        engine.step()
    return not engine.scheduler.has_requests()


EVENTS = config.KVEventsConfig(enable_kv_cache_events=True, publisher="null")


def listen(engine):
    """Return a list that gains each KV event that the engine publishes."""
    events = []
    engine.scheduler.kv_event_publisher.publish = lambda batch: events.extend(batch.events)
    return events


def calls_of_the_runner(plan):
    """Have the real GPU runner execute a plan on mocks, and name its calls up to the connector."""
    from vllm.v1.worker.gpu import model_runner

    real, runner = model_runner.GPUModelRunner, mock.MagicMock(dcp_size=1)
    runner.lora_config = runner.pcp_manager = runner.ubatch_runner = None
    runner.update_requests = lambda plan: real.update_requests(runner, plan)
    runner.gather_batch_req_state.return_value = runner.prepare_attn.return_value = runner, runner
    runner.model_state.prepare_inputs.return_value = {}
    runner.kv_connector.pre_forward.side_effect = StopIteration
    graph = mock.Mock(num_tokens=1, num_ubatches=1, cg_mode=config.CUDAGraphMode.FULL)
    stand_ins = {
        "np": mock.Mock(),
        "build_slot_mappings_by_layer": mock.Mock(),
        "dispatch_cg_and_sync_dp": mock.Mock(return_value=(graph, None)),
    }
    with mock.patch.multiple(model_runner, **stand_ins), suppress(StopIteration):
        real.execute_model(runner, plan)
    return [name.rpartition(".")[2] for name, _, _ in runner.mock_calls]
