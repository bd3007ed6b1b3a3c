"""TokenSpeed's scheduler under the Scheduler contract. The adapter stands for its Python runtime.

That runtime runs each plan, counts a request's tokens, and reports results and ends as events.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import tokenspeed_scheduler as engine

from kvproof import STOP_TOKEN, Config, Counters, Prompt, Work
from kvproof.kit import Device, Output, Ticket
from kvproof.targets.engines.tokenspeed.pages import Pages
from kvproof.targets.engines.tokenspeed.tested import options_of
from kvproof.targets.engines.tokenspeed.transfers import Transfers


@dataclass
class _Request:
    tokens: list[int]  # The prompt, and all that has been sampled and fetched.
    length_max: int
    computed: int = 0  # Counting the step in flight.
    has_started: bool = False  # Since it was last retracted.
    is_over: bool = False
    is_aborted: bool = False
    steps_in_flight: int = 0


class _Step(NamedTuple):
    ticket: Ticket
    names: list[str]
    prefills: int  # They come first.


class TokenSpeedScheduler:
    """A Scheduler with a loop of its own. It also aborts, and clears one tier or both."""

    def __init__(self, config: Config) -> None:
        options = options_of(config)
        self._kinds = [group.kind for group in config.groups]
        self._overlaps = options["overlap"]
        self._pages = Pages(config, options)
        self.scheduler = engine.Scheduler(self._pages.scheduler_config())
        self._requests: dict[str, _Request] = {}
        self._in_flight: _Step | None = None
        self._had_work = False  # An end may leave a write-back for the next plan.

    def use_device(self, device: Device) -> None:
        self._device = device
        self._transfers = Transfers(self._pages, device)

    # Requests.

    def submit(self, request: str, prompt: Prompt, max_tokens: int) -> bool:
        spec = engine.RequestSpec()
        spec.request_id, spec.tokens, spec.max_new_tokens = request, list(prompt.tokens), max_tokens
        try:
            self.scheduler.submit_requests([spec])
        except ValueError as error:
            if "exceeds cache capacity" not in str(error):
                raise
            return False
        self._requests[request] = _Request(list(prompt.tokens), len(prompt.tokens) + max_tokens)
        return True

    def abort(self, request: str) -> None:
        """One that has been admitted goes on until its next token."""
        if self.scheduler.can_abort_before_admission(request):
            self._advance([_event("Abort", request)])
            del self._requests[request]
        elif request in self._requests:
            self._requests[request].is_aborted = True

    # The loop.

    def is_busy(self) -> bool:
        return bool(self._requests or self._in_flight or self._transfers or self._had_work)

    def turn(self, aborts: Sequence[str]) -> list[Output]:
        self._advance(self._transfers.take_acknowledgements())
        plan = self.scheduler.next_execution_plan()
        outputs = [self._given_up(each) for each in plan.aborts]
        for operation in plan.cache:
            if isinstance(operation, engine.Cache.SnapshotOp):
                for name in operation.request_ids:
                    self._requests[name].has_started = False
        self._transfers.launch(plan)
        step = next((self._launch(batch) for batch in plan.forward if batch.request_ids), None)
        if self._overlaps:
            step, self._in_flight = self._in_flight, step
        self._had_work = step is not None
        if step:
            outputs += self._commit(step)
        for request in aborts:
            self.abort(request)
        return outputs

    def _given_up(self, abort: Any) -> Output:
        request = self._requests[abort.request_id]
        request.is_over = True
        if not request.steps_in_flight:
            del self._requests[abort.request_id]
        return Output(abort.request_id, [], is_last=True, error=abort.detail)

    def _launch(self, batch: Any) -> _Step:
        tables = [batch.block_tables[group_id] for group_id in self._pages.group_ids]
        prefill_inputs, names = iter(batch.input_ids), batch.request_ids
        work = [self._work(batch, row, tables, prefill_inputs) for row in range(len(names))]
        return _Step(self._device.step(work), names, batch.num_extends())

    def _work(self, batch: Any, row: int, tables: list[Any], prefill_inputs: Iterator[int]) -> Work:
        name, count = batch.request_ids[row], batch.input_lengths[row]
        request, prefills = self._requests[name], batch.num_extends()
        if row < prefills:
            start, checkpoint = (
                batch.extend_prefix_lens[row],
                batch.extend_state_checkpoint_lens[row],
            )
            inputs = list(islice(prefill_inputs, count))
            samples = start + count >= batch.prefill_lengths[row]
        else:
            start, checkpoint = request.computed, 0
            inputs, samples = [batch.decode_input_ids[row - prefills]], True

        slots = []
        for group, kind in enumerate(self._kinds):
            pages = tables[group][row]
            if kind != "state":
                slots.append(self._pages.attention_slots(group, pages))
                continue
            read = pages[0] if row < prefills or pages[0] > 0 else pages[1]
            states = {start - 1: read, start + count - 1: pages[1]}
            if checkpoint:
                states[start + checkpoint - 1] = pages[2]
            slots.append(self._pages.state_slots(group, states, start + count))

        tokens = None if request.has_started else list(request.tokens)
        request.computed, request.has_started = start + count, True
        request.steps_in_flight += 1
        return Work(name, start, count, slots, samples, tokens=tokens, inputs=inputs)

    def _commit(self, step: _Step) -> list[Output]:
        """Every row gets a result, even that of a middle chunk or of a request that is over."""
        sampled, events, outputs = self._device.fetch(step.ticket), [], []
        for row, name in enumerate(step.names):
            request, tokens = self._requests[name], sampled[name]
            events.append(_event("ExtendResult", name, tokens=tokens))
            if tokens and not request.is_over:
                request.tokens += tokens
                has_all = STOP_TOKEN in tokens or len(request.tokens) >= request.length_max
                request.is_over = has_all or request.is_aborted
                outputs.append(Output(name, tokens, request.is_over))
                if request.is_over:
                    events.append(_event("Finish", name))
                elif row >= step.prefills:
                    reserve = {"reserve_num_tokens_in_next_schedule_event": len(tokens)}
                    events.append(_event("UpdateReserveNumTokens", name, **reserve))
            request.steps_in_flight -= 1
            if request.is_over and not request.steps_in_flight:
                del self._requests[name]
        self._advance(events)
        return outputs

    def _advance(self, events: list[Any]) -> None:
        if events:
            together = engine.ExecutionEvent()
            for event in events:
                together.add_event(event)
            self.scheduler.advance(together)

    # Clearing. It cannot preempt for that, so it waits for an engine with no requests.

    def clear(self, preempt: bool) -> bool:  # noqa: FBT001
        return not self._requests and bool(self.scheduler.clear_cache())

    def clear_device(self, preempt: bool) -> bool:  # noqa: FBT001
        return not self._requests and bool(self.scheduler.clear_l1_cache())

    # What it shows of itself.

    def counters(self) -> dict[str, Counters]:
        scheduler, parents = self.scheduler, self._pages.parents
        empty, available = scheduler.empty_lcm_blocks(), scheduler.available_lcm_blocks()
        free_snapshots, pinned = (
            scheduler.snapshot_pool_free_blocks(),
            scheduler.host_pool_pinned_blocks(),
        )
        return {
            "device": Counters(
                parents["device"], empty, parents["device"] - available, cached=available - empty
            ),
            "snapshots": Counters(
                parents["snapshots"], free_snapshots, parents["snapshots"] - free_snapshots
            ),
            "pinned host pages": Counters(pinned, free=0, held=pinned),
        }


def _event(kind: str, request: str, **fields: object) -> Any:
    event = getattr(engine.ForwardEvent, kind)()
    event.request_id = request
    for name, value in fields.items():
        setattr(event, name, value)
    return event
