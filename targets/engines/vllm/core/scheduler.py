"""vLLM's `EngineCore` under the Scheduler contract, turned as its own busy loop turns it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from vllm.platforms import current_platform
from vllm.v1.core import encoder_cache_manager as encoder
from vllm.v1.engine import core

from kvproof import Cleared, Config, Counters, Entry, Prompt, Removed, Stored
from kvproof.kit import INERT, Device, Output, Swap, swapped
from kvproof.targets.engines.vllm import translate
from kvproof.targets.engines.vllm.core.engine_config import engine_config
from kvproof.targets.engines.vllm.core.events import EventTap
from kvproof.targets.engines.vllm.core.executor import SimulatedExecutor, SimulatedWorker, parts_of
from kvproof.targets.engines.vllm.core.options import check_numbers, options_in_effect
from kvproof.targets.engines.vllm.core.outside_store import OutsideStore
from kvproof.targets.engines.vllm.core.requests import core_request
from kvproof.targets.engines.vllm.tested import BLOCK_SIZES

_NO_ROOM = "Cannot auto-fit max_model_len"
_ROOM_FOR_ONE_TOKEN = 64
_REFUSAL = "Failed to reset"

_WHILE_STARTING: list[Swap] = [
    (type(current_platform), "support_hybrid_kv_cache", staticmethod(lambda: True)),  # As on CUDA.
    # These would change the whole process, and take a long time.
    (core, "freeze_gc_heap", INERT),
    (core, "enable_envs_cache", INERT),
]


class VllmScheduler:
    """A Scheduler with a loop of its own. It also loads, pauses, sleeps and announces events."""

    def __init__(self, config: Config, *, may_refuse_options: bool = False) -> None:
        options = self._options = options_in_effect(config)
        check_numbers(config.options, BLOCK_SIZES)
        try:
            self.engine = _started(config, options, sum(config.capacities))
            self._length_max: int = self.engine.vllm_config.model_config.max_model_len
        except ValueError as error:
            if _NO_ROOM not in str(error) and not may_refuse_options:
                raise
            # vLLM will not start like this. So a plain engine stands in, and serves no request.
            options = self._options = options_in_effect(replace(config, options={}))
            self.engine = _started(config, options, _ROOM_FOR_ONE_TOKEN)
            self._length_max = 0
        self.scheduler = self.engine.scheduler
        self._add_encoder(options["largest_item"])
        parts = parts_of(self.scheduler.connector)
        self._store = next((part for part in parts if isinstance(part, OutsideStore)), None)
        self._tap = EventTap(self.scheduler, config.block_size)
        self._clock = 0.0
        self._flags: Sequence[str] = ()  # Of the request that comes next.

    def _add_encoder(self, largest_item: int) -> None:
        """Do what the scheduler does for a model that takes media."""
        settings = self.engine.vllm_config
        budget, size = encoder.compute_mm_encoder_budget(
            settings.scheduler_config, {"image": largest_item}
        )
        self.scheduler.max_num_encoder_input_tokens = budget
        self.scheduler.encoder_cache_manager = encoder.EncoderCacheManager.create_manager(
            cache_size=size, vllm_config=settings
        )

    def use_device(self, device: Device) -> None:
        worker = self.engine.model_executor.driver_worker
        worker.use_device(device)
        if self._store:
            self._store.attach(worker.pool, device)

    # Requests.

    def offer(self, request: str, tokens: int) -> None:
        if self._store and self._store.is_consumer:
            self._store.offers[request] = tokens

    def flag(self, request: str, flags: Sequence[str]) -> None:
        self._flags = flags

    def submit(self, request: str, prompt: Prompt, max_tokens: int) -> bool:
        """Refuse what vLLM's front end refuses."""
        flags, self._flags = self._flags, ()
        longest_item = max((item.length for item in prompt.media), default=0)
        is_too_long = len(prompt.tokens) + max_tokens > self._length_max
        if is_too_long or longest_item > self._options["largest_item"]:
            if self._store:
                self._store.offers.pop(request, None)
            return False
        if not self._options["coarse_clock"]:
            self._clock += 1
        arrived = core_request(request, prompt, max_tokens, self._clock, flags)
        self.engine.add_request(*self.engine.preprocess_add_request(arrived))
        return True

    def abort(self, request: str) -> None:
        self.engine.abort_requests([request])

    # The loop.

    def is_busy(self) -> bool:
        return bool(self.scheduler.has_requests() or self.engine.batch_queue)

    def turn(self, aborts: Sequence[str]) -> list[Output]:
        """A server puts an abort in two queues: one is read during a step, and one after it."""
        engine, replies = self.engine, None
        self._clock += 1
        if self.is_busy():
            if aborts:
                engine.aborts_queue.put(list(aborts))
            replies, has_executed = engine.step_fn()
            engine.post_step(has_executed)
        for request in aborts:
            self.abort(request)
        return [
            Output(each.request_id, each.new_token_ids, each.finished)
            for reply in (replies or {}).values()
            for each in reply.outputs
        ]

    # Clearing, pausing and sleeping.

    def clear(self, preempt: bool) -> bool:  # noqa: FBT001
        reset = partial(self.engine.reset_prefix_cache, preempt, reset_connector=True)
        return self._is_cleared_by(reset, keeps_host=False)

    def clear_device(self, preempt: bool) -> bool:  # noqa: FBT001
        reset = partial(self.engine.reset_prefix_cache, preempt, reset_connector=False)
        return self._is_cleared_by(reset, keeps_host=True)

    def pause(self, keeps_requests: bool) -> None:  # noqa: FBT001
        self.engine.pause_scheduler("keep" if keeps_requests else "abort", clear_cache=False)

    def unpause(self) -> None:
        self.engine.resume_scheduler()

    def sleep(self, keeps_requests: bool, keeps_host: bool) -> bool:  # noqa: FBT001
        def fall_asleep() -> bool:
            mode = "keep" if keeps_requests else "abort"
            self.engine.sleep(1, mode, reset_connector=not keeps_host)
            return True

        has_slept = self._is_cleared_by(fall_asleep, keeps_host=keeps_host)
        self.engine.wake_up()
        return has_slept

    def _is_cleared_by(self, reset: Callable[[], bool], *, keeps_host: bool) -> bool:
        self._tap.listen_for_a_clear()
        try:
            is_cleared = bool(reset())
        except RuntimeError as error:
            if _REFUSAL not in str(error):  # Its way to refuse while a transfer holds blocks.
                raise
            is_cleared = False
        if keeps_host or not is_cleared:  # One tier may consent, and the other refuse.
            self._tap.note_that_a_tier_was_kept()
        return is_cleared

    # What it shows of itself.

    def counters(self) -> dict[str, Counters]:
        return translate.counters_of(self.scheduler.kv_cache_manager.block_pool)

    def take_events(self) -> list[Stored | Removed | Cleared]:
        return self._tap.take()

    def entries(self) -> list[Entry]:
        return self._tap.entries()

    def statistics(self) -> Mapping[str, int]:
        preemptions = self.engine.model_executor.driver_worker.preemptions
        return {"priority_preemptions": preemptions if self._options["policy"] == "priority" else 0}


def _started(config: Config, options: Mapping[str, Any], blocks: int) -> Any:
    with swapped(_WHILE_STARTING):
        vllm_config = engine_config(config, options, blocks)
        executor = partial(SimulatedExecutor, SimulatedWorker(config, options, vllm_config))
        return core.EngineCore(
            vllm_config, executor, options["stats"], include_finished_set=options["finished_set"]
        )
