"""LMDeploy's `Engine` under the Scheduler contract. The adapter stands where its clients do."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from types import SimpleNamespace
from typing import Any

from lmdeploy.messages import PytorchEngineConfig, ResponseType
from lmdeploy.pytorch.engine import engine
from lmdeploy.pytorch.engine.engine_loop import build_engine_loop
from lmdeploy.pytorch.engine.request import RequestType
from lmdeploy.pytorch.messages import MessageStatus, SamplingParam
from lmdeploy.pytorch.paging import prefill_scheduler
from lmdeploy.pytorch.paging.block_manager import base_block_manager
from lmdeploy.pytorch.paging.block_trie import kv_lifecycle
from lmdeploy.pytorch.strategies.ar import sequence
from torch.profiler import record_function

from kvproof import STOP_TOKEN, Config, Counters, Prompt
from kvproof.kit import INERT, Device, Output, SteppedLoop, Swap, swapped
from kvproof.targets.engines.lmdeploy.executor import Executor, Sampling
from kvproof.targets.engines.lmdeploy.tested import options_of, session_length

_RESERVED_BLOCKS = 1
_SECONDS_PER_READING = 0.001
_SECONDS_PER_USE_OF_BLOCKS = 0.05  # It keeps whole seconds, so some uses tie and some do not.

# Of blocks that tie, it evicts the one whose node has the lowest address. A replay needs one order.
kv_lifecycle.id = lambda node: (node.block_id, id(node))


@dataclass
class _Client:
    session: int
    response: Any
    received: int = 0


class LmdeployScheduler:
    """A Scheduler with a loop of its own. It aborts, and has no clear."""

    def __init__(self, config: Config) -> None:
        clock = _counting_clock(_SECONDS_PER_READING)
        self._swaps: list[Swap] = [
            (prefill_scheduler, "time", clock),  # A long prompt moves up the queue as it ages.
            (sequence, "time", clock),
            (base_block_manager, "time", _counting_clock(_SECONDS_PER_USE_OF_BLOCKS)),
            (record_function, "__enter__", INERT),  # The profiler's marks cost a third of the time.
            (record_function, "__exit__", lambda *_: None),
        ]
        self.engine = _new_engine(config)
        self._executor: Executor = self.engine.executor
        self.engine.sampling_strategy.make_sampling_inputs = Sampling
        self.engine.sampling_strategy.on_session_end = INERT  # It is for the sampler to hear of.
        scheduler = self.engine.scheduler
        scheduler.preempt_seqs = partial(self._preempt, scheduler.preempt_seqs)
        self._event_loop = SteppedLoop()
        self._start_loops()
        self._sender = self.engine.req_manager.build_sender()
        self._sessions = count()
        self._clients: dict[str, _Client] = {}

    def _start_loops(self) -> None:
        """Start the tasks that `EngineLoop.start` does for an engine that prefills and decodes."""
        self._loops = loops = build_engine_loop(self.engine)
        start, requests = self._event_loop.create_task, self.engine.req_manager
        requests.requests = asyncio.Queue()
        start(loops.preprocess_loop())
        start(loops.send_response_loop())
        requests._loop_task = start(loops.main_loop())
        self._event_loop.run_until_blocked()

    def _preempt(self, preempt: Callable[[Any], None], sequences: Iterable[Any]) -> None:
        sequences = list(sequences)
        names = [each.resp.name for each in sequences if each.status == MessageStatus.RUNNING]
        preempt(sequences)
        self._executor.agent.device.preempted(names)

    def use_device(self, device: Device) -> None:
        self._executor.agent.device = device

    # Requests. These are the messages of `EngineInstance`, with a session for each request.

    def submit(self, request: str, prompt: Prompt, max_tokens: int) -> bool:
        """Refuse what the server does, and then what the instance does."""
        length = len(prompt.tokens)
        if length >= self.engine.engine_config.session_len or length > self.engine.max_session_len:
            return False
        session = next(self._sessions)
        self._send(RequestType.ADD_SESSION, session)
        response = self._send(
            RequestType.ADD_MESSAGE,
            session,
            token_ids=list(prompt.tokens),
            sampling_param=SamplingParam(max_new_tokens=max_tokens, stop_words=[STOP_TOKEN]),
            adapter_name=prompt.scope.lora,
        )
        response.name = request
        self._clients[request] = _Client(session, response)
        return True

    def abort(self, request: str) -> None:
        if request in self._clients:
            self._send(RequestType.STOP_SESSION, self._clients[request].session)

    def _send(self, kind: Any, session: int, **data: object) -> Any:
        return self._sender.send_async(kind, {"session_id": session, "response": False, **data})

    # The loop.

    def is_busy(self) -> bool:
        has_work = self._executor.is_awaited or self._loops.has_runable_event.has_unfinished()
        return bool(has_work or self.engine.req_manager.has_requests())

    def turn(self, aborts: Sequence[str]) -> list[Output]:
        """Let it take its input, and then end what it was waiting for: a step, or a sleep."""
        was_awaiting_a_step = self._executor.is_awaited
        with swapped(self._swaps):
            self._event_loop.run_until_blocked()
            if was_awaiting_a_step:
                self._executor.end_step()
            else:
                self._event_loop.skip_to_next_timer()
            self._event_loop.run_until_blocked()
        answered = [name for name, each in self._clients.items() if each.response.event.is_set()]
        outputs = list(map(self._receive, answered))
        for request in aborts:
            self.abort(request)
        return outputs

    def _receive(self, request: str) -> Output:
        """A response has all the tokens so far."""
        client = self._clients[request]
        response = client.response
        response.event.clear()
        tokens = response.data["token_ids"][client.received :].tolist() if response.data else []
        client.received += len(tokens)
        if response.type == ResponseType.SUCCESS:
            return Output(request, tokens)
        del self._clients[request]
        self._send(RequestType.END_SESSION, client.session)
        error = "" if response.type == ResponseType.FINISH else response.type.name
        return Output(request, tokens, is_last=True, error=error)

    # What it shows of itself.

    def counters(self) -> dict[str, Counters]:
        scheduler = self.engine.scheduler
        blocks = scheduler.block_manager
        sequences = scheduler.seq_manager.get_all_sequences()
        held = {block for each in sequences for block in each.logical_blocks.get_real_blocks()}
        capacity = blocks.num_gpu_blocks - _RESERVED_BLOCKS
        free = blocks.get_num_free_gpu_blocks()
        cached = _blocks_in(scheduler.block_trie) - held
        return {"device": Counters(capacity, free, len(held), cached=len(cached))}


def _counting_clock(seconds_per_reading: float) -> SimpleNamespace:
    return SimpleNamespace(perf_counter=count(step=seconds_per_reading).__next__)


def _blocks_in(trie: Any) -> set[int]:
    """Return those of its nodes, and the copies of last blocks that its checkpoints keep."""
    blocks, nodes = set(), list(trie._roots.values())
    while nodes:
        node = nodes.pop()
        nodes += node.children.values()
        blocks.add(node.block_id)
        if node.state_checkpoint:
            blocks.add(node.state_checkpoint.frozen_block_id)
    return {block for block in blocks if block >= 0}


def _new_engine(config: Config) -> Any:
    options, size = options_of(config), config.block_size
    settings = PytorchEngineConfig(
        num_gpu_blocks=config.num_blocks + _RESERVED_BLOCKS,
        session_len=session_length(config),
        max_batch_size=options["batch_max"],
        max_prefill_token_num=options["prefill_blocks"] * size,
        prefill_interval=options["prefill_interval"],
        enable_prefix_caching=options["prefix_caching"],
        prefix_cache_state_budget=options["state_budget"],
        enable_metrics=False,
    )
    # These are set late, since it would refuse a block of fewer than 16 tokens.
    settings.block_size = settings.kernel_block_size = size
    settings.prefix_cache_decode_state_interval = size if options["decode_states"] else 0

    def build_executor(path: str, cache_config: Any, misc_config: Any, **_: object) -> Executor:
        return Executor(config, cache_config, misc_config)

    no_model: list[Swap] = [
        (engine, "build_executor", build_executor),
        (engine, "EngineChecker", INERT),
        (engine, "gc", INERT),  # It would change the thresholds of the whole process.
    ]
    with swapped(no_model):
        return engine.Engine(".", settings)
