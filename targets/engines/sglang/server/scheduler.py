"""SGLang's own scheduler under the Scheduler contract. The adapter stands where its clients do."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from sglang.srt.configs.inkling import InklingModelConfig
from sglang.srt.managers import io_struct as messages
from sglang.srt.managers.utils import compute_num_reserved_tokens
from sglang.srt.model_executor import model_runner
from sglang.srt.server_args import ServerArgs
from sglang.srt.speculative.draft_utils import DraftBackendFactory

from kvproof import Config, Counters, Prompt
from kvproof.kit import INERT, Device, Output, Streams, Swap, swapped
from kvproof.targets.engines.sglang.server import books, kernels, sizes
from kvproof.targets.engines.sglang.server.arguments import server_arguments
from kvproof.targets.engines.sglang.server.client import Client
from kvproof.targets.engines.sglang.server.copies import Copier
from kvproof.targets.engines.sglang.server.loop import SteppedScheduler
from kvproof.targets.engines.sglang.server.model import SimulatedModel
from kvproof.targets.engines.sglang.server.names import id_of
from kvproof.targets.engines.sglang.server.options import (
    check_numbers,
    mamba_chunk,
    options_in_effect,
)
from kvproof.targets.engines.sglang.server.prefill_server import PrefillServer
from kvproof.targets.engines.sglang.server.process import Process
from kvproof.targets.engines.sglang.server.runner import Attention, SimulatedRunner
from kvproof.targets.engines.sglang.server.threads import Threads


class SglangScheduler:
    """A Scheduler with a loop of its own. It also loads, pauses, keeps sessions and audits."""

    def __init__(self, config: Config) -> None:
        check_numbers(config.options)
        self._takes_requests = sizes.can_start(config, options_in_effect(config))
        if not self._takes_requests:  # So a plain engine stands in, and serves no request.
            config = Config(config.block_size, config.num_blocks)
        options = self._options = options_in_effect(config)
        streams = self._streams = Streams()
        self._threads = Threads(streams)
        self._prefill_server = PrefillServer(config, streams)
        self._client = Client(options["sessions"])
        self._flags: Sequence[str] = ()  # Of the request that comes next.
        self._process = Process(
            options,
            [
                # Inkling's is fixed, where the other model's is a field of its config.
                (InklingModelConfig, "mamba_chunk_size", mamba_chunk(config)),
                *streams.swaps("cpu"),
                *self._threads.swaps(),
                *self._prefill_server.swaps(),
                *(kernels.swaps() if options["drafts"] else ()),
            ],
            has_host=config.host_blocks > 0,
        )
        self.scheduler = self._start(config)
        self._books = books.Books(self.scheduler)

    def _start(self, config: Config) -> Any:
        options, streams = self._options, self._streams
        model = SimulatedModel(config, streams)
        runner = partial(SimulatedRunner, config, model, has_graphs=options["cuda_graphs"])
        no_layers: list[Swap] = [
            (model_runner, "ModelRunner", runner),
            (DraftBackendFactory, "create_decode_backend", lambda factory: Attention()),
            (DraftBackendFactory, "create_draft_extend_backend", lambda factory: Attention()),
        ]
        arguments = ServerArgs(**server_arguments(config, options))
        with swapped(no_layers), self._process.starting(arguments):
            scheduler = SteppedScheduler(arguments, model, streams)
            self._reserved_tokens: int = compute_num_reserved_tokens()
        Copier(config, streams).take_over(scheduler)
        scheduler.tree_cache.pretty_print = INERT  # Before it raises, SGLang prints the whole tree.
        if options["short_loads"]:
            scheduler.tree_cache.load_back_threshold = 1
        if options["storage"]:
            scheduler.tree_cache.cache_controller.storage_backend.attach(config, streams)
        if options["decode_only"]:
            self._prefill_server.metadata = scheduler.disagg_metadata_buffers
        return scheduler

    def use_device(self, device: Device) -> None:
        self._streams.use_device(device, compute=self.scheduler.forward_stream)

    def set_failpoint(self, failpoint: Callable[[str], None]) -> None:
        if self._options["storage"]:
            self.scheduler.tree_cache.cache_controller.storage_backend.failpoint = failpoint

    # Requests.

    def offer(self, request: str, tokens: int) -> None:
        """A decode server loads every prompt whole, and no other loads any."""

    def flag(self, request: str, flags: Sequence[str]) -> None:
        self._flags = flags

    def submit(self, request: str, prompt: Prompt, max_tokens: int) -> bool:
        """Refuse what SGLang's front end refuses."""
        flags, self._flags = self._flags, ()
        length = len(prompt.tokens)
        max_tokens = 0 if "prefill_only" in flags else max_tokens
        total = length + self._reserved_tokens + max_tokens
        fits = length <= self.scheduler.max_req_input_len and total <= self.scheduler.max_req_len
        if not fits or not self._takes_requests:
            return False
        if not self.scheduler.session_controller.share_history_supported:
            flags = [flag for flag in flags if flag != "shared_history"]
        fields = {}
        if self._options["decode_only"]:
            fields = self._prefill_server.take_order(request, length)
        self._send(*self._client.messages_for(request, prompt, max_tokens, flags, **fields))
        self._prefill_server.next_order = None
        return True

    def abort(self, request: str) -> None:
        self._send(messages.AbortReq(rid=id_of(request)))

    def close_sessions(self) -> None:
        if closings := self._client.closings():
            self._send(*closings)

    # The loop.

    def is_busy(self) -> bool:
        """SGLang's loop never waits. It is busy until it would run its checks for an idle one."""
        scheduler = self.scheduler
        sessions = scheduler.session_controller.sessions.values()
        if scheduler.outbox or any(session.close_on_finish for session in sessions):
            return True
        with self._process.running():
            return not scheduler.is_fully_idle()

    def turn(self, aborts: Sequence[str]) -> list[Output]:
        with self._process.running():
            self._threads.run_due_jobs()
            self.scheduler.turn()
        for request in aborts:
            self.abort(request)
        sent = self.scheduler.outbox
        outputs = [output for message in sent for output in self._client.outputs_in(message)]
        sent.clear()
        return outputs

    def _send(self, *inputs: Any) -> None:
        with self._process.running():
            self.scheduler.take(*inputs)

    # Flushing and pausing.

    def clear(self, preempt: bool) -> bool:  # noqa: FBT001
        is_flushed = self.clear_device(preempt)
        if is_flushed and self._options["storage"]:
            self._send(messages.ClearHiCacheReqInput())
        return is_flushed

    def clear_device(self, preempt: bool) -> bool:  # noqa: FBT001
        """A flush empties the host too, and leaves only the storage."""
        was_paused = self.scheduler.pause_state.paused
        if preempt:
            self._send(messages.PauseGenerationReqInput(mode="retract"))
        self._send(messages.FlushCacheReqInput())
        is_flushed = bool(self.scheduler.outbox.pop().success)
        if preempt and not was_paused:
            self.unpause()
        return is_flushed

    def pause(self, keeps_requests: bool) -> None:  # noqa: FBT001
        if not keeps_requests:
            self._send(messages.AbortReq(abort_all=True))
        self._send(messages.PauseGenerationReqInput(mode=self._options["pause_mode"]))

    def unpause(self) -> None:
        self._send(messages.ContinueGenerationReqInput(torch_empty_cache=False))

    # What it shows of itself.

    def counters(self) -> dict[str, Counters]:
        with self._process.running():
            return self._books.counters()

    def audit(self) -> list[str]:
        with self._process.running():
            return self._books.flaws()
