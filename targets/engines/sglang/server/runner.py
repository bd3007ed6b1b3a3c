"""SGLang's `ModelRunner`, with the simulated model where its layers and graphs would be."""

from types import SimpleNamespace
from typing import Any

import torch
from sglang.srt.lora.lora_manager import LoRAManager
from sglang.srt.model_executor import model_runner
from sglang.srt.model_executor.runner_utils import shared_read_event
from sglang.srt.runtime_context import get_lora

from kvproof import Config
from kvproof.kit import INERT, Inert
from kvproof.targets.engines.sglang.server.model import SimulatedModel


class _NoLayers(torch.nn.Module):
    """What EAGLE shares between the two models."""

    def forward(self) -> None: ...
    def set_embed_and_head(self, *_: object) -> None: ...

    def get_embed_and_head(self) -> tuple[Any, Any]:
        return torch.zeros(1), torch.zeros(1)


class Attention:
    """An attention backend with no metadata to prepare."""

    needs_cpu_seq_lens = True
    verify_mask = None
    init_forward_metadata = update_verify_buffers_to_fill_after_draft = INERT
    attn_backends = INERT


class _Adapters(Inert):
    """A `LoRAManager` with no weights, which decides as the real one does."""

    validate_lora_batch = LoRAManager.validate_lora_batch
    num_pinned_loras = 0

    def __init__(self) -> None:
        self.max_device_loras = get_lora().max_device_loras


class SimulatedRunner(model_runner.ModelRunner):  # type: ignore[misc]
    """It sizes and builds the pools, prepares each batch and samples as SGLang's own does."""

    def __init__(
        self, config: Config, model: SimulatedModel, /, *, has_graphs: bool, **arguments: Any
    ) -> None:
        self._window = max(group.window for group in config.groups)
        self._simulated = model
        self._has_graphs = has_graphs
        super().__init__(**arguments)

    def load_model(self) -> None:
        self.model = _NoLayers()
        self.loader = SimpleNamespace(preloaded_weights_bytes=0)
        self.load_config = None
        self.dtype = self.model_config.dtype
        self.prefill_aware_swa = self.moe_skips_dp_pad_rows = False
        # SGLang's window does not count the token itself.
        has_window = self._window and not self.is_draft_worker
        self.sliding_window_size = self._window - 1 if has_window else None

    def init_lora_manager(self) -> None:
        self.lora_manager = _Adapters()

    def init_attention_backends(self) -> None:
        backend: Any = Attention()
        backend.update_mamba_state_after_mtp_verify = self._simulated.states.commit_drafts
        self.attn_backend = backend
        self.prefill_attention_backend_str = self.decode_attention_backend_str = "torch_native"

    def init_cuda_graphs(self, **_: object) -> None:
        self.prefill_cuda_graph_runner = self.decode_cuda_graph_runner = None
        self.eager_runner = SimpleNamespace(execute=self._execute)

    def prewarm_sampling(self) -> None:
        pass

    def _execute(self, batch: Any, **_: object) -> Any:
        if self._has_graphs:
            self._publish_read_done(batch.forward_mode)
        self._wait_for_loads()
        run = self._simulated.run_draft if self.is_draft_worker else self._simulated.run_target
        return run(self, batch)

    def _publish_read_done(self, mode: Any) -> None:
        """A graph reads the tables before it starts, so the scheduler need not wait for its end."""
        if mode.is_decode() or mode.is_target_verify() or mode.is_draft_extend_v2():
            self.shared_read_done_event = torch.cpu.Event()
            self.shared_read_done_event.record()
        elif not self.req_to_token_pool.holds_state_slots:  # No Mamba backend does in a prefill.
            before_replay = shared_read_event.SharedReadEnds.PRE_REPLAY
            shared_read_event.maybe_publish_prefill_shared_read_done(self, before_replay, torch.cpu)

    def _wait_for_loads(self) -> None:
        """Each layer waits for its part of a load from the host as it asks for its buffers."""
        pool = self.token_to_kv_pool
        if self.req_to_token_pool.holds_state_slots and not self.is_draft_worker:
            pool.layer_router.wait_for_part(model_runner.STATE_PART)
        layers = range(self.model_config.num_hidden_layers)
        for layer in getattr(pool, "full_attention_layer_id_mapping", layers):
            pool.get_key_buffer(layer)
