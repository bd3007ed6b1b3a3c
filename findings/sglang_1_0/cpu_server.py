"""SGLang's own Scheduler on a CPU, with a model that marks the real pools and checks its marks.

Every step and copy takes effect at once. A server's `wrong` lists each mark that was not right.
"""

import json
import tempfile
import zlib
from array import array
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import cpu_imports  # noqa: F401
import cpu_kernels  # noqa: F401
import torch
import zmq
from sglang.srt import runtime_context
from sglang.srt.arg_groups import mamba_hook, speculative_hook
from sglang.srt.distributed import bootstrap
from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.managers import io_struct, overlap_utils, scheduler
from sglang.srt.managers.scheduler_components.ipc_channels import SchedulerIpcChannels
from sglang.srt.managers.utils import compute_num_reserved_tokens
from sglang.srt.mem_cache.pool_host import base, common
from sglang.srt.model_executor import model_runner
from sglang.srt.sampling.sampling_params import SamplingParams
from sglang.srt.server_args import ServerArgs
from sglang.srt.speculative.draft_utils import DraftBackendFactory
from torch.testing._internal.distributed.fake_pg import FakeStore

STOP, VOCABULARY, MAMBA_CHUNK = 0, 16, 64
SIZES = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "head_dim": 8,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "num_hidden_layers": 2,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 2**15,
    "eos_token_id": STOP,
    "torch_dtype": "float32",
}
LLAMA = {"architectures": ["LlamaForCausalLM"], "model_type": "llama"}
QWEN3_NEXT = {
    "architectures": ["Qwen3NextForCausalLM"],
    "model_type": "qwen3_next",
    "full_attention_interval": 2,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 1,
}
_folder = tempfile.TemporaryDirectory()


def gemma(window):
    return {
        "architectures": ["Gemma3ForCausalLM"],
        "model_type": "gemma3_text",
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": window,
    }


def eagle(steps):
    """Return the server's arguments for a chain of drafts."""
    drafter = {**LLAMA, "architectures": ["LlamaForCausalLMEagle"], "num_hidden_layers": 1}
    return {
        "speculative_algorithm": "EAGLE",
        "speculative_draft_model_path": saved("drafter", drafter),
        "speculative_num_steps": steps,
        "speculative_eagle_topk": 1,
        "speculative_num_draft_tokens": steps + 1,
    }


def saved(name, model):
    path = Path(_folder.name, name)
    path.mkdir()
    (path / "config.json").write_text(json.dumps(SIZES | model))
    return str(path)


def mark(tokens):
    """Stand for the KV or the state after these tokens. It is exact as a float32."""
    return 1 + zlib.crc32(bytes(tokens)) % 2**23


class Runner(model_runner.ModelRunner):
    server = None

    def load_model(self):
        self.model = torch.nn.Module()
        self.model.get_embed_and_head = lambda: (torch.zeros(1), torch.zeros(1))
        self.model.set_embed_and_head = lambda *_: None
        self.loader, self.load_config = SimpleNamespace(preloaded_weights_bytes=0), None
        self.dtype = self.model_config.dtype
        self.prefill_aware_swa = self.moe_skips_dp_pad_rows = False
        window = self.server.model.get("sliding_window")
        self.sliding_window_size = window - 1 if window and not self.is_draft_worker else None

    def init_attention_backends(self):
        self.attn_backend = attention_backend()
        self.prefill_attention_backend_str = self.decode_attention_backend_str = "torch_native"

    def init_cuda_graphs(self, **_):
        self.prefill_cuda_graph_runner = self.decode_cuda_graph_runner = None
        self.eager_runner = SimpleNamespace(execute=self.execute)

    def execute(self, batch, **_):
        mode, shift = batch.forward_mode, int(self.is_draft_worker)
        is_wide = mode.is_target_verify() or mode.is_draft_extend_v2()
        counts = [len(batch.input_ids) // batch.batch_size] * batch.batch_size
        if not is_wide and not mode.is_decode():
            counts = list(batch.extend_seq_lens_cpu)
        parts = (batch.positions, batch.input_ids, batch.out_cache_loc)
        rows = zip(batch.rids, *(part.split(counts) for part in parts), strict=True)
        predicted = []
        for row, (rid, positions, inputs, slots) in enumerate(rows):
            text, start = self.server.texts[rid], int(positions[0])
            fed = text[: start + shift] + inputs.tolist()
            table = self.req_to_token_pool.req_to_token[batch.req_pool_indices[row], :start]
            self.attend(rid, fed, table.long(), slots.long())
            if self.req_to_token_pool.holds_state_slots and not shift:
                self.scan(batch, row, fed, start)
            ends = range(start + shift + 1, len(fed) + 1) if is_wide else [len(fed)]
            predicted += [self.server.predict(rid, end) for end in ends]
        logits = torch.nn.functional.one_hot(torch.tensor(predicted), VOCABULARY).float()
        hidden = torch.zeros(len(predicted) if shift else len(batch.input_ids), 8)
        return LogitsProcessorOutput(logits, hidden if self.server.has_drafts else None)

    def attend(self, rid, fed, read, written):
        """Check the marks of the earlier positions, and write those of the new ones."""
        start, shift = len(read), int(self.is_draft_worker)
        for name, marks, to_slots, window in self.layers():
            for position in range(max(start - window, 0), start):
                if marks[to_slots(read)[position]] != mark(fed[: position + 1 + shift]):
                    self.server.wrong.append(f"{rid} reads wrong {name} KV at {position}")
            ends = range(start + 1 + shift, len(fed) + 1)
            marks[to_slots(written)] = torch.tensor([float(mark(fed[:end])) for end in ends])

    def layers(self):
        """Yield each layer's name, its marks, the map to its slots, and how far back it reads."""
        pool = self.token_to_kv_pool
        name = "draft" if self.is_draft_worker else "full"
        reach = self.server.reach
        yield name, getattr(pool, "full_kv_pool", pool).k_buffer[0][:, 0, 0], torch.clone, reach
        if self.sliding_window_size:
            to_slots = self.token_to_kv_pool_allocator.translate_loc_from_full_to_swa
            window = min(self.sliding_window_size, reach)
            yield "window", pool.swa_kv_pool.k_buffer[0][:, 0, 0], to_slots, window

    def states(self):
        return self.req_to_token_pool.mamba_pool.mamba_cache.temporal[0, :, 0, 0, 0]

    def scan(self, batch, row, fed, start):
        """A state is marked with the number of tokens that it has taken in."""
        states = self.states()
        slot = self.req_to_token_pool.get_mamba_indices(batch.req_pool_indices)[row]
        if (found := int(states[slot])) != start:
            rid = batch.rids[row]
            self.server.wrong.append(f"{rid} goes on at {start} from the state after {found}")
        states[slot] = end = len(fed)
        if batch.mamba_track_mask is not None and batch.mamba_track_mask[row]:
            asked = 0 if batch.forward_mode.is_decode() else batch.mamba_track_seqlens[row] - start
            if asked % MAMBA_CHUNK:  # As in `_init_track_ssm_indices`.
                end = start + asked // MAMBA_CHUNK * MAMBA_CHUNK
            states[batch.mamba_track_indices[row]] = end


def attention_backend(*_):
    return MagicMock(needs_cpu_seq_lens=True, verify_mask=None, extend_attention_block_m=64)


class Server(scheduler.Scheduler):
    """One to a process. Its requests pass the checks of length that the front end makes."""

    reach = 2**15  # How many positions back the marks are checked.

    def __init__(self, model, **arguments):
        self.model, self.has_drafts = model, "speculative_algorithm" in arguments
        self.inbox, self.wrong, self.texts, self.outputs, self.endings = [], [], {}, {}, {}
        Runner.server = self
        arguments = ServerArgs(
            model_path=saved("model", model),
            device="cpu",
            dtype="float32",
            skip_tokenizer_init=True,
            attention_backend="torch_native",
            sampling_backend="pytorch",
            grammar_backend="none",
            disable_cuda_graph=True,
            mem_fraction_static=0.5,
            **{"max_running_requests": 8, "chunked_prefill_size": 2048, **arguments},
        )
        ranks = runtime_context.SpawnRanks(world_rank=0, gpu_id=0)
        runtime_context.publish(arguments, role="scheduler", ranks=ranks)
        super().__init__(arguments, SimpleNamespace(nccl_port=1, instance_id="script"))
        self._war_barrier_enabled, self.previous = True, None

    def ask(self, rid, prompt, answer, *, history=(), ignore_eos=False, **fields):
        """Send a request, to which the model will give this answer."""
        length = len(history) + len(prompt)
        assert length <= self.max_req_input_len
        assert length + compute_num_reserved_tokens() + len(answer) <= self.max_req_len
        self.texts[rid], self.outputs[rid] = [*history, *prompt, *answer] + [1] * 16, []
        most = len(answer) + 3 if STOP in answer else len(answer)
        sampling = SamplingParams(max_new_tokens=most, temperature=0, ignore_eos=ignore_eos)
        sampling.normalize(None)
        unused = ("input_text", "input_embeds", "mm_inputs", "token_type_ids", "token_ids_logprob")
        request = io_struct.TokenizedGenerateReqInput(
            rid=rid,
            input_ids=array("q", prompt),
            sampling_params=sampling,
            return_logprob=False,
            logprob_start_len=-1,
            top_logprobs_num=0,
            stream=True,
            **dict.fromkeys(unused),
            **fields,
        )
        self.inbox.append(request)

    def predict(self, rid, position):
        return self.texts[rid][position]

    def run(self, turns):
        """Make so many passes of the event loop."""
        self.turns_left, self.gracefully_exit, self.previous = turns, False, self.last_batch
        scheduler.dispatch_event_loop(self)

    def increment_scheduler_iterations(self):
        self.turns_left -= 1
        self.gracefully_exit = self.turns_left == 0
        self.last_batch, self.previous = self.previous or self.last_batch, None

    def init_ipc_channels(self, _):
        self.recv_from_tokenizer, self.load_snapshot_writer = self, None
        self.ipc_channels = SchedulerIpcChannels(
            recv_from_tokenizer=self,
            send_to_tokenizer=self,
            send_to_detokenizer=self,
            send_metrics_from_scheduler=None,
        )

    def recv_pyobj(self, flags):
        if not self.inbox:
            raise zmq.Again
        return self.inbox.pop(0)

    def send_output(self, message, *_):
        if isinstance(message, io_struct.AbortReq):
            self.endings[message.rid] = message.finished_reason
        elif isinstance(message, io_struct.BatchTokenIDOutput):
            for row, rid in enumerate(message.rids):
                start, end = message.output_ids_offsets[row : row + 2]
                self.outputs[rid] += message.output_ids_flat[start:end]
                if message.finished_reasons[row]:
                    self.endings[rid] = message.finished_reasons[row]


def nothing(*_, **__):
    pass


# What needs a GPU, a socket or a thread. A copy to or from the host moves no mark.
model_runner.ModelRunner = Runner
DraftBackendFactory.create_decode_backend = attention_backend
DraftBackendFactory.create_draft_extend_backend = attention_backend
base.HostKVCache.backup_from_device_all_layer_physical = nothing
base.HostKVCache.load_to_device_per_layer_physical = nothing
common._cuda_host_register = scheduler.create_scheduler_watchdog = nothing
bootstrap._bind_threads_if_cpu = bootstrap._init_cpu_threads_env = nothing
overlap_utils.gather_spec_extras = lambda rows, *all: [b if b is None else b[rows] for b in all]
torch.Tensor.pin_memory = lambda tensor: tensor
torch.cpu.Event.elapsed_time = lambda *_: 1.0
torch.distributed.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
new_group = torch.distributed.new_group
torch.distributed.new_group = lambda ranks, **_: new_group(ranks, backend="fake")
# SGLang refuses these two on a CPU, and a GPU server has them.
mamba_hook._platform_supports_mamba_cache_extra_buffer = lambda: True
speculative_hook._disable_overlap_schedule_for_cpu = nothing
