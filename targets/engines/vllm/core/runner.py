"""vLLM's real model runner, with stand-ins for all that it would do on a GPU.

Its own `execute_model` and `sample_tokens` run for every step. So the order of zeroing, copies,
state moves, the connector's work and the model is that of the installed release.
"""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from vllm.config import CUDAGraphMode
from vllm.v1.outputs import AsyncModelRunnerOutput, DraftTokenIds
from vllm.v1.worker.gpu import model_runner
from vllm.v1.worker.gpu.mm import encoder_runner
from vllm.v1.worker.gpu.mm.encoder_cache import EncoderCache

from kvproof.kit import INERT, Device, Inert, Swap, Ticket
from kvproof.targets.engines.vllm.core.kernels import Kernels
from kvproof.targets.engines.vllm.core.layers import Pool
from kvproof.targets.engines.vllm.core.rows import Rows

_ONE_GRAPH = SimpleNamespace(num_tokens=1, num_ubatches=1, cg_mode=CUDAGraphMode.FULL)


class StepOutput(AsyncModelRunnerOutput):  # type: ignore[misc]
    """Stands for `AsyncOutput`. The host waits for all of a step, the draft model's part too."""

    def __init__(
        self,
        device: Device,
        step: Ticket,
        model_runner_output: Any,
        take_kv_transfer_results: Callable[[Any], None] | None = None,
        **_: object,
    ) -> None:
        self.end = step
        self._device = device
        self._step = step
        self._output = model_runner_output
        self._take_transfer_results = take_kv_transfer_results

    def get_output(self) -> Any:
        """Return the `ModelRunnerOutput`, with its tokens."""
        self.end.wait()
        tokens = self._device.fetch(self._step)
        if self._take_transfer_results:
            self._take_transfer_results(self._output)
        self._output.sampled_token_ids = [tokens[request] for request in self._output.req_ids]
        return self._output

    def wait_for_stream(self, stream: object) -> None:
        """After 0.35, the runner may ask for the wait that `get_output` always makes."""

    def get_kv_connector_output(self) -> Any:
        return self._output.kv_connector_output


class _ModelState(Inert):
    """Has the state kernels, and runs the real encoder cache on embeddings that hold nothing."""

    def __init__(self, kernels: Kernels, encoder_cache: Any) -> None:
        self.preprocess_state = kernels.preprocess_state
        self.postprocess_state = kernels.postprocess_state
        self._kernels = kernels
        self._encoder_cache = encoder_cache
        cpu = torch.device("cpu")
        self._encoder = encoder_runner.EncoderRunner(None, 0, 0, encoder_cache, torch.half, cpu)

    def get_mrope_position_delta(self, req_index: int) -> None:
        return None

    def prepare_inputs(self, *_: object) -> dict[str, object]:
        return {}

    def prepare_inputs_embeds(self, scheduled_encoder_inputs: Any, *_: object) -> None:
        batch, media = self._kernels.batch, self._encoder_cache.mm_features
        if not any(media[row.request] for row, _count in batch):
            return
        digests, items = self._encoder.prepare_mm_inputs(scheduled_encoder_inputs)
        for digest, (_modality, item) in zip(digests, items, strict=True):
            self._encoder_cache.encoder_outputs[digest] = torch.empty(item["tokens"])
        counts = np.array([count for _row, count in batch])
        self._encoder.gather_mm_embeddings(
            [row.request for row, _count in batch],
            total_num_scheduled_tokens=int(counts.sum()),
            num_scheduled_tokens=counts,
            query_start_loc=counts.cumsum() - counts,
            prefill_lens=np.array([row.prefill_length for row, _count in batch]),
            num_computed_tokens=np.array([row.computed for row, _count in batch]),
        )


class _NoLogprobs(Inert):
    def compute_prompt_logprobs(self, *_: object) -> dict[str, object]:
        return {}

    compute_prompt_token_id_logprobs = compute_prompt_logprobs


class _InputBatch(Inert):
    def __init__(self, req_ids: Sequence[str]) -> None:
        self.req_ids = req_ids


class SimulatedRunner(model_runner.GPUModelRunner):  # type: ignore[misc]
    """Whatever its real constructor would have built, and this one does not, is inert."""

    is_first_pp_rank = is_last_pp_rank = uses_inputs_embeds = True
    dcp_size = 1
    prompt_logprobs_worker = _NoLogprobs()
    _draft_workspace_lane = 0
    adaptive_verification = aux_output_connector = lora_config = pcp_manager = None
    pooling_runner = pp_handler = ubatch_runner = execute_model_state = main_stream = None

    def __init__(
        self, vllm_config: Any, kv_cache_config: Any, pool: Pool, device: Device, connector: Any
    ) -> None:
        rows = Rows(pool, vllm_config.scheduler_config.max_num_seqs)
        kernels = self._kernels = Kernels(pool, rows, device, vllm_config)
        self._device = device
        self.vllm_config = vllm_config
        self.kv_cache_config = kv_cache_config
        self.kv_connector = connector
        self.req_states = self.block_tables = rows
        self.kv_block_zeroer = self.cudagraph_manager = kernels
        self.speculator = kernels if vllm_config.speculative_config else None
        self.num_speculative_steps = vllm_config.num_speculative_tokens
        self.encoder_cache = EncoderCache()
        self.model_state = _ModelState(kernels, self.encoder_cache)

    __getattr__ = Inert.__getattr__

    def swaps(self) -> list[Swap]:
        """Return the stand-ins for the functions that its module calls."""
        return [
            (model_runner, "dispatch_cg_and_sync_dp", lambda *_, **__: (_ONE_GRAPH, None)),
            (model_runner, "build_slot_mappings_by_layer", INERT),
            (model_runner, "get_drafter_hidden_states", INERT),
            (model_runner, "post_update", INERT),
            (model_runner, "copy_kv_cache_blocks_inplace", self._kernels.copy_blocks),
            (model_runner, "AsyncOutput", self._step_output),
            (encoder_runner, "PIN_MEMORY", False),
        ]

    def _step_output(self, **arguments: Any) -> StepOutput:
        return StepOutput(self._device, self._kernels.step, **arguments)

    def take_draft_token_ids(self) -> Any:
        """The scheduler only counts drafts. The harness says later which were right."""
        rows = [row for row, _count in self._kernels.batch]
        return DraftTokenIds([row.request for row in rows], [[-1] * row.drafts for row in rows])

    def prepare_inputs(self, scheduler_output: Any, *_: object) -> _InputBatch:
        """Return the batch, of which the runner's own code needs only the names."""
        self._kernels.begin_batch(scheduler_output)
        return _InputBatch(list(scheduler_output.num_scheduled_tokens))

    # These would only prepare tensors, or read them.

    def gather_batch_req_state(self, *_: object) -> tuple[Any, None]:
        return INERT, None

    def prepare_attn(self, *_: object) -> tuple[Any, Any]:
        return INERT, INERT

    def sample(self, *_: object) -> tuple[Any, Any, Any]:
        return INERT, INERT, INERT

    def draft_context(self) -> Any:
        return INERT

    def _get_num_drafted_and_verified(self, *_: object) -> tuple[None, None]:
        return None, None

    def _merge_ec_connector_no_forward(self, scheduler_output: object, output: Any) -> Any:
        return output
