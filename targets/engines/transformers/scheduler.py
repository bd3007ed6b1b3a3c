"""A `ContinuousBatchingManager` under the Scheduler contract. The adapter stands for its thread."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from transformers import ContinuousBatchingConfig, GenerationConfig
from transformers.generation.continuous_batching import cache, continuous_api, input_outputs
from transformers.generation.continuous_batching.model_runner import infer_max_single_request_tokens
from transformers.generation.continuous_batching.utils import drain_queue

from kvproof import STOP_TOKEN, Config, Counters, Prompt
from kvproof.kit import Device, Output, Streams, Swap, cpu_memory, swapped
from kvproof.targets.engines.transformers.copies import CopyWatcher
from kvproof.targets.engines.transformers.model import SimulatedModel, bytes_per_block, name_of
from kvproof.targets.engines.transformers.tested import options_of

_GIB = 2**30
_SAFETY_MARGINS = {"default": None, "none": 0.0, "half": 0.5}
_BLOCKS_OF_A_FAST_DECODE = 4  # A longer request takes the other path.
_GENERATION = GenerationConfig(do_sample=False, eos_token_id=STOP_TOKEN)


class _Processor(continuous_api.ContinuousBatchProcessor):  # type: ignore[misc]
    def __del__(self) -> None:
        """The engine's own collects all garbage, which takes longer than a case."""


_WHILE_STARTING: list[Swap] = [
    (continuous_api, "ContinuousBatchProcessor", _Processor),
    (input_outputs.ContinuousBatchingAsyncIOs, "_supported_device_types", ("cpu",)),
    (cache, "get_device_and_memory_breakdown", lambda: (torch.device("cpu"), 1024 * _GIB, 0, 0)),
]


class TransformersScheduler:
    """A Scheduler with a loop of its own. It aborts and samples in parallel, and has no clear."""

    def __init__(self, config: Config) -> None:
        self._options = options_of(config)
        streams = self._streams = Streams()
        self._swaps = [*streams.swaps("cpu"), (torch, "get_device_module", lambda *_: torch.cpu)]
        self._model = SimulatedModel(config, streams)
        with swapped([*self._swaps, *_WHILE_STARTING]), cpu_memory():
            self.manager = self._new_manager(config)
            processor = self.manager.batch_processor = self.manager._create_batch_processor()
        self.manager.current_batch = 0
        self._is_bootstrapping = self._options["async"]
        self._longest = infer_max_single_request_tokens(processor.cache)
        self._received: dict[str, int] = {}  # By the engine's id, of each live request.
        self._ids: dict[str, str] = {}  # By kvproof's name.
        size = config.block_size
        self._copies = CopyWatcher(processor, size, bytes_per_block(size), streams)
        self._listen_to(processor)

    def _new_manager(self, config: Config) -> Any:
        options = self._options
        host_bytes = config.host_blocks * len(config.groups) * bytes_per_block(config.block_size)
        settings = ContinuousBatchingConfig(
            page_size=config.block_size,
            num_blocks=config.num_blocks,
            max_batch_tokens=options["token_budget"],
            max_requests_per_batch=options["batch_max"],
            scheduler_type=options["policy"],
            safety_margin=_SAFETY_MARGINS[options["safety_margin"]],
            allow_block_sharing=options["sharing"],
            use_async_batching=options["async"],
            cpu_offload_space=host_bytes / _GIB,
            max_blocks_per_request=0,
            use_cuda_graph=False,
        )
        manager = continuous_api.ContinuousBatchingManager(self._model, _GENERATION, settings)
        has_window = any(group.kind == "window" for group in config.groups)
        if options["fast_decode"] and not has_window:  # It turns this off where it sees no GPU.
            manager.continuous_batching_config.max_blocks_per_request = _BLOCKS_OF_A_FAST_DECODE
        return manager

    def _listen_to(self, processor: Any) -> None:
        """Tell the device what is fetched, who is preempted and what is copied. Decide nothing."""
        tensors = self._model.inputs_and_outputs = processor.inputs_and_outputs
        processor.model_runner._sample = self._model.sample
        pairs = getattr(tensors, "io_pairs", ())
        for host in [pair.host_io for pair in pairs] or [tensors]:
            host.prepare_batch_update = partial(self._fetch, id(host), host.prepare_batch_update)
        offloading = processor.offloading_manager
        offloading.offload_requests = partial(self._offload, offloading.offload_requests)
        restore = offloading.restore_scheduled_requests
        offloading.restore_scheduled_requests = partial(self._restore, restore)

    def _fetch(self, host: int, read_outputs: Callable[[], Any]) -> Any:
        if step := self._model.steps.pop(host, None):
            self._streams.device.fetch(step)
        return read_outputs()

    def _offload(self, offload_requests: Callable[[], bool]) -> bool:
        active = self.manager.batch_processor.scheduler.active_requests
        before = list(active)
        has_made_room = offload_requests()
        victims = [request_id for request_id in before if request_id not in active]
        self._model.started.difference_update(victims)
        self._streams.device.preempted(list(map(name_of, victims)))
        self._copies.launch("a swap out")
        return has_made_room

    def _restore(self, restore: Callable[[Any], None], batch: Any) -> None:
        restore(batch)
        self._copies.launch("a swap in")

    def use_device(self, device: Device) -> None:
        self._streams.use_device(device, self._model.inputs_and_outputs.compute_stream)

    # Requests.

    def submit(self, request: str, prompt: Prompt, max_tokens: int) -> bool:
        return self.submit_samples([request], prompt, max_tokens)

    def submit_samples(self, requests: Sequence[str], prompt: Prompt, max_tokens: int) -> bool:
        """The engine refuses nothing, so its clients must keep to its limit."""
        if len(prompt.tokens) + max_tokens > self._longest and not self._options["oversize"]:
            return False
        first, *others = requests
        ids = [first, *(f"{first}__child#{index}" for index in range(len(others)))]
        self._ids.update(zip(requests, ids, strict=True))
        self._received.update(dict.fromkeys(ids, 0))
        self.manager.num_return_sequences = len(requests)
        self.manager.add_request(list(prompt.tokens), first, max_tokens, streaming=True)
        return True

    def abort(self, request: str) -> None:
        if request in self._ids:
            self.manager.cancel_request(self._ids[request])
            self._forget(self._ids[request])

    def _forget(self, request_id: str) -> None:
        del self._received[request_id], self._ids[name_of(request_id)]

    # The loop.

    def is_busy(self) -> bool:
        manager = self.manager
        has_input = not manager.input_queue.empty() or not manager.cancel_queue.empty()
        return has_input or manager.batch_processor.has_pending_requests()

    def turn(self, aborts: Sequence[str]) -> list[Output]:
        manager = self.manager
        manager._wake_up_loop.set()  # Or an idle pass would sleep.
        with swapped(self._swaps):
            goes_on = manager._generation_loop_body(manager.batch_processor, self._is_bootstrapping)
        self._is_bootstrapping &= goes_on
        self._copies.launch("a fork")
        self._model.started.intersection_update(manager.batch_processor.scheduler.active_requests)
        for request in aborts:
            self.abort(request)
        results = drain_queue(manager.output_router.output_queue)
        return [self._output_of(each) for each in results if each.request_id in self._received]

    def _output_of(self, result: Any) -> Output:
        """A result has all the tokens so far."""
        tokens = result.generated_tokens[self._received[result.request_id] :]
        self._received[result.request_id] += len(tokens)
        if result.is_finished():
            self._forget(result.request_id)
        return Output(name_of(result.request_id), tokens, result.is_finished(), result.error or "")

    # What it shows of itself.

    def counters(self) -> dict[str, Counters]:
        processor = self.manager.batch_processor
        allocators = processor.cache.cache_allocators.values()
        tables = [table for each in allocators for table in each.block_table.values()]
        held = len(set().union(*tables))
        cached = sum(len(each.ledger.cached_blocks) for each in allocators)
        pools = {"device": _counters_of(processor.cache.pool, held, cached)}
        offloading = processor.offloading_manager
        if offloading._cpu_pool is not None:
            images = offloading._request_id_to_cpu_blocks.values()
            held = sum(len(blocks) for image in images for blocks in image.values())
            pools["host"] = _counters_of(offloading._cpu_pool, held, cached=0)
        return pools


def _counters_of(pool: Any, held: int, cached: int) -> Counters:
    in_groups = sum(map(pool.count_free_blocks, range(pool.num_allocators)))
    return Counters(pool.num_sectors, pool.num_free_sectors + in_groups, held, cached=cached)
