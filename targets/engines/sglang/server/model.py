"""The model and its drafter. Each pass that SGLang asks for is launched on the simulated device."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakSet

import torch
from sglang.srt.layers.logits_processor import LogitsProcessorOutput

from kvproof import NO_SLOT, Config, Copy, Work
from kvproof.kit import Draft, Streams, Ticket
from kvproof.targets.engines.sglang.server.kernels import REJECTED
from kvproof.targets.engines.sglang.server.models import HIDDEN_SIZE, VOCABULARY
from kvproof.targets.engines.sglang.server.names import name_of
from kvproof.targets.engines.sglang.server.options import has_group
from kvproof.targets.engines.sglang.server.states import States

_FULL = 0  # The first group of every layout. The drafter's KV lies beside it.
_ANY_TOKEN = 1


class _Row(NamedTuple):
    """One request's part of a `ForwardBatch`."""

    request_id: str
    start: int
    inputs: list[int]
    slots: list[int]  # Those in its row of the table, and then those that this pass writes.


class SimulatedModel:
    """It takes every slot from the tensors that SGLang's kernels would read, at their launch."""

    def __init__(self, config: Config, streams: Streams) -> None:
        self.states = States(config, streams)
        self.last_step: Ticket | None = None
        self._config = config
        self._streams = streams
        self._started: WeakSet[Any] = WeakSet()
        self._requests: Mapping[str, Any] = {}
        self._unfinished_prompt: str | None = None

    def expect(self, batch: Any) -> None:
        """Hear of the `ScheduleBatch` that the next passes are for."""
        self._requests = {req.rid: req for req in batch.reqs}
        is_chunk = batch.forward_mode.is_extend() and batch.chunked_req is not None
        self._unfinished_prompt = batch.chunked_req.rid if is_chunk else None

    def note_retraction(self, req: Any) -> None:
        """Hear that a request has lost its slots."""
        self._started.discard(req)

    def run_target(self, runner: Any, batch: Any) -> Any:
        """Launch a step, and return logits from which SGLang samples the harness's tokens."""
        rows = list(self._rows(runner, batch))
        work = [self._work(runner, batch, row) for row in rows]
        step = self.last_step = self.states.launch_with_states(runner, batch, work)
        tokens = []
        for each in work:
            sampled = step.tokens[each.request] or [_ANY_TOKEN]
            tokens += [*sampled, *[REJECTED] * (each.drafts + 1 - len(sampled))]
        return _output(runner, batch, tokens, hidden_rows=len(batch.input_ids))

    def run_draft(self, runner: Any, batch: Any) -> Any:
        """Launch the drafter: for one guess, or over what the last step computed."""
        rows = list(self._rows(runner, batch))
        if batch.forward_mode.is_decode():
            guesses = [Copy(NO_SLOT, row.slots[-1], 1) for row in rows]
            self._streams.device.copy("the draft model's guess", guesses, layers="draft")
        else:
            self._streams.device.draft(_FULL, [self._draft(batch, row) for row in rows])
        count = len(batch.input_ids) if batch.forward_mode.is_draft_extend_v2() else len(rows)
        return _output(runner, batch, [_ANY_TOKEN] * count, hidden_rows=count)

    def _rows(self, runner: Any, batch: Any) -> Iterator[_Row]:
        inputs, written = batch.input_ids.tolist(), batch.out_cache_loc.tolist()
        positions, table = batch.positions.tolist(), runner.req_to_token_pool.req_to_token.numpy()
        first = 0
        rows = zip(batch.rids, batch.req_pool_indices.tolist(), _counts(batch), strict=True)
        for request_id, index, count in rows:
            start, own = positions[first], slice(first, first + count)
            slots = table[index, :start].tolist() + written[own]
            yield _Row(request_id, start, inputs[own], self._without_padding(slots))
            first += count

    def _without_padding(self, slots: list[int]) -> list[int]:
        """Page 0 stands for no slot."""
        first_real = self._config.block_size
        if min(slots) >= first_real:
            return slots
        return [slot if slot >= first_real else NO_SLOT for slot in slots]

    def _work(self, runner: Any, batch: Any, row: _Row) -> Work:
        """The states' slots are added later."""
        slots = [row.slots]
        if runner.is_hybrid_swa:
            translate = runner.token_to_kv_pool_allocator.translate_loc_from_full_to_swa
            in_window = translate(torch.tensor(row.slots).clamp_(min=0))
            slots.append(self._without_padding(in_window.tolist()))
        req, tokens = self._requests[row.request_id], None
        if req not in self._started:
            self._started.add(req)
            tokens = [*req.origin_input_ids, *req.output_ids]
        return Work(
            name_of(row.request_id),
            row.start,
            len(row.inputs),
            slots,
            samples=row.request_id != self._unfinished_prompt and not batch.is_prefill_only,
            drafts=len(row.inputs) - 1 if batch.forward_mode.is_target_verify() else 0,
            tokens=tokens,
            inputs=row.inputs,
        )

    def _draft(self, batch: Any, row: _Row) -> Draft:
        assert self.last_step is not None
        name, kept = name_of(row.request_id), len(row.inputs)
        if batch.forward_mode.is_draft_extend_v2():
            kept = len(self.last_step.tokens[name])
        inputs = row.inputs[:kept]
        if batch.is_prefill_only and row.request_id != self._unfinished_prompt:
            inputs.pop()  # No token follows the prompt.
        # A state belongs to a prefix alone, so a tree with states leaves the next token out.
        is_keyed = not has_group(self._config, "state")
        return Draft(name, row.slots, len(row.inputs) - kept, inputs, is_keyed)


def _counts(batch: Any) -> Sequence[int]:
    """Return how many positions each request computes."""
    mode = batch.forward_mode
    if mode.is_decode() or mode.is_target_verify() or mode.is_draft_extend_v2():
        return [len(batch.input_ids) // batch.batch_size] * int(batch.batch_size)
    return list(batch.extend_seq_lens_cpu)


def _output(runner: Any, batch: Any, tokens: list[int], hidden_rows: int) -> Any:
    logits = torch.zeros(len(tokens), VOCABULARY)
    logits.numpy()[range(len(tokens)), tokens] = 1
    output = LogitsProcessorOutput(next_token_logits=logits)
    if not runner.spec_algorithm.is_none():
        output.hidden_states = torch.zeros(hidden_rows, HIDDEN_SIZE, dtype=runner.dtype)
    if batch.return_logprob and not runner.is_draft_worker and batch.extend_logprob_start_lens_cpu:
        scored = sum(batch.extend_seq_lens_cpu) - sum(batch.extend_logprob_start_lens_cpu)
        output.input_token_logprobs = torch.zeros(scored)
    return output
