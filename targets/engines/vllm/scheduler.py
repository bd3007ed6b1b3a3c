"""vLLM's `Scheduler` under the Scheduler contract, called as its engine loop calls it."""

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, NamedTuple

from vllm.v1.outputs import DraftTokenIds, KVConnectorOutput, ModelRunnerOutput
from vllm.v1.request import RequestStatus
from vllm.v1.structured_output import StructuredOutputManager

from kvproof.reference.vocabulary import NO_SLOT, Config, Copy, Counters, Plan, Prompt, Work
from kvproof.targets.engines.releases import Options
from kvproof.targets.engines.vllm import SchedulerAdapter, translate
from kvproof.targets.engines.vllm.engine_config import engine_config, options_of

_RESET_REFUSAL = "Failed to reset KV cache even when all the running requests are preempted"


@dataclass
class _Row:
    """What the model runner keeps of a request. It learns of new blocks, never of freed ones."""

    blocks: list[list[int]]
    prefill_length: int


class _Step(NamedTuple):
    """A step that is scheduled and not yet complete."""

    output: Any  # None if the scheduler had nothing to do.
    ended_loads: Any  # What the worker will report with it.


class VllmScheduler:
    """A Scheduler that also loads from an outside store, and counts its blocks."""

    def __init__(self, adapter: SchedulerAdapter, drawn: Options, config: Config) -> None:
        cache_config = adapter.cache_config(config)
        self._options = options_of(config, drawn)
        engine, self._length_max = engine_config(config, self._options, cache_config)
        scheduler_type = engine.scheduler_config.get_scheduler_cls()
        self.scheduler = scheduler_type(
            engine, cache_config, StructuredOutputManager(engine), config.block_size
        )
        self._config = config
        self._rows: dict[str, _Row] = {}
        self._in_flight: deque[_Step] = deque()
        self._load_blocks: dict[str, list[int]] = {}  # Group 0's, for each load in flight.
        self._ended_loads = KVConnectorOutput(finished_recving=set())
        self._arrivals = count(1)
        self._statistics: Counter[str] = Counter()

    def submit(self, request: str, prompt: Prompt, max_tokens: int) -> bool:
        if len(prompt.tokens) + max_tokens > self._length_max:
            return False
        size, arrival = self._config.block_size, float(next(self._arrivals))
        self.scheduler.add_request(
            translate.make_request(request, prompt, size, max_tokens, arrival_time=arrival)
        )
        return True

    def schedule(self) -> Plan:
        output = self.scheduler.schedule() if self.scheduler.should_schedule() else None
        self._in_flight.append(_Step(output, self._ended_loads))
        if output is None:
            return Plan(overlaps=self._options["async"])
        self._ended_loads = KVConnectorOutput(finished_recving=set())
        preempted = sorted(output.preempted_req_ids or ())
        if self._options["policy"] == "priority":
            self._statistics["priority_preemptions"] += len(preempted)
        size = self._config.block_size
        copies = [
            Copy(copy.src_block_id * size, copy.dst_block_id * size, size)
            for copy in output.kv_cache_block_copies or ()
        ]
        return Plan(
            work=self._work(output),
            preempted=preempted,
            copies=copies,
            loads=self._loads(),
            overlaps=self._options["async"],
        )

    def complete(self, sampled: Mapping[str, Sequence[int]]) -> list[str]:
        output, ended_loads = self._in_flight.popleft()
        if output is None:
            return []
        result = ModelRunnerOutput(
            req_ids=list(sampled),
            sampled_token_ids=[list(tokens) for tokens in sampled.values()],
            kv_connector_output=ended_loads if self.scheduler.connector else None,
        )
        replies = self.scheduler.update_from_output(output, result).values()
        if self._options["drafts"] and not self._options["async"] and sampled:
            # The scheduler only counts drafts. The harness decides later which were right.
            drafts = [
                [0] * self._options["drafts"] if tokens else [] for tokens in sampled.values()
            ]
            self.scheduler.update_draft_token_ids(DraftTokenIds(list(sampled), drafts))
        return [each.request_id for reply in replies for each in reply.outputs if each.finished]

    def abort(self, request: str) -> None:
        self.scheduler.finish_requests(request, RequestStatus.FINISHED_ABORTED)

    def clear(self, preempt: bool) -> bool:  # noqa: FBT001
        try:
            return bool(self.scheduler.reset_prefix_cache(reset_running_requests=preempt))
        except RuntimeError as error:
            if _RESET_REFUSAL in str(error):  # Its way to refuse while a connector holds blocks.
                return False
            raise

    def offer(self, request: str, tokens: int) -> None:
        if self.scheduler.connector:
            self.scheduler.connector.offers[request] = tokens

    def finish_load(self, request: str, succeeded: bool) -> None:  # noqa: FBT001
        ended, blocks = self._ended_loads, self._load_blocks.pop(request)
        ended.finished_recving.add(request)
        if succeeded:
            return
        # With several groups a failure is reported for the request, and with one for its blocks.
        if len(self._config.groups) > 1:
            ended.failed_recving.add(request)
        else:
            ended.invalid_block_ids.update(blocks)

    def counters(self) -> dict[str, Counters]:
        return translate.counters_of(self.scheduler.kv_cache_manager.block_pool)

    def statistics(self) -> dict[str, int]:
        return self._statistics

    def _work(self, output: Any) -> list[Work]:
        """Bring the rows up to date as the model runner does, and list each request's part."""
        for name in output.finished_req_ids:
            self._rows.pop(name, None)
        work = []
        cached = output.scheduled_cached_reqs
        for name, added, start in zip(
            cached.req_ids, cached.new_block_ids, cached.num_computed_tokens, strict=True
        ):
            for blocks, more in zip(self._rows[name].blocks, added or (), strict=False):
                blocks += more
            going_on = self._part(output, name, start)
            # With drafts still in flight, the scheduler's count is only an upper bound.
            is_exact = not (self._options["async"] and self._options["drafts"])
            work.append(going_on if is_exact else replace(going_on, start=None))
        for new in output.scheduled_new_reqs:
            tokens = list(new.prefill_token_ids)
            self._rows[new.req_id] = _Row([list(blocks) for blocks in new.block_ids], len(tokens))
            starting = self._part(output, new.req_id, new.num_computed_tokens)
            work.append(replace(starting, tokens=tokens, pads=True))
        return work

    def _part(self, output: Any, name: str, start: int) -> Work:
        row, length = self._rows[name], output.num_scheduled_tokens[name]
        drafts = len(output.scheduled_spec_decode_tokens.get(name, ()))
        slots = self._slots(row.blocks, start, start + length)
        ends_prefill = start + length >= row.prefill_length
        return Work(name, start, length, slots, samples=ends_prefill, drafts=drafts)

    def _loads(self) -> list[Work]:
        """Take the loads that the connector has started since the last plan."""
        connector, size = self.scheduler.connector, self._config.block_size
        loads = []
        while connector and connector.started:
            load = connector.started.pop(0)
            slots = self._slots(load.blocks, load.start, load.end)
            filled = slots[0][load.start : load.end]
            self._load_blocks[load.request] = [slot // size for slot in filled if slot != NO_SLOT]
            loads.append(Work(load.request, load.start, load.end - load.start, slots))
        return loads

    def _slots(self, blocks: Sequence[Sequence[int]], start: int, end: int) -> list[list[int]]:
        pairs = zip(blocks, self._config.groups, strict=True)
        return [
            translate.slots_of(ids, group, self._config.block_size, start, end)
            for ids, group in pairs
        ]
