"""The model that the manager runs. It turns each batch's tensors into a step on the device."""

from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import torch
from transformers import LogitsProcessorList

from kvproof import NO_SLOT, Config, Work
from kvproof.kit import Streams, Ticket
from kvproof.targets.engines.blocks import slots_in_blocks

LAYER_TYPES = {"full": "full_attention", "window": "sliding_attention"}
_HEAD_DIM = 16  # Any page is then a multiple of 128 bytes, so that a sector is one block.
_ROWS_PER_TOKEN = 2  # A key and a value.


def name_of(request_id: str) -> str:
    """Return kvproof's name for a request, or for one of the further samples that it forked."""
    parent, is_child, index = request_id.rpartition("__child#")
    return f"{parent}#{int(index) + 2}" if is_child else request_id


def bytes_per_block(block_size: int) -> int:
    """Return the size of one layer's page."""
    return _ROWS_PER_TOKEN * _HEAD_DIM * torch.float32.itemsize * block_size


class ModelConfig(SimpleNamespace):
    """One layer for each group. Flash attention needs no masks, which are slow to build."""

    def __init__(self, config: Config) -> None:
        super().__init__(
            layer_types=[LAYER_TYPES[group.kind] for group in config.groups],
            num_hidden_layers=len(config.groups),
            sliding_window=max(group.window for group in config.groups) or None,
            num_attention_heads=1,
            num_key_value_heads=1,
            head_dim=_HEAD_DIM,
            hidden_size=_HEAD_DIM,
            vocab_size=1,
            _attn_implementation="flash_attention_2",
        )

    def get_text_config(self) -> "ModelConfig":
        """Return itself, as a model with no other modality does."""
        return self


class SimulatedModel:
    """It has what the manager asks of a model, and takes every slot from the batch's tensors."""

    device = torch.device("cpu")
    dtype = torch.float32
    _supports_flash_attn = True

    def __init__(self, config: Config, streams: Streams) -> None:
        self.config = ModelConfig(config)
        self.inputs_and_outputs: Any = None  # The processor's, once there is one.
        self.started: set[str] = set()  # Those that have run since they last got their blocks.
        self.steps: dict[int, Ticket] = {}  # The last that each set of host tensors was used for.
        self._size = config.block_size
        self._streams = streams
        self._sampled: list[int] = []

    def eval(self) -> "SimulatedModel":
        """Return itself, as a module does."""
        return self

    def _get_logits_processor(self, generation_config: object) -> Any:
        return LogitsProcessorList()

    def _supports_logits_to_keep(self) -> bool:
        return True

    def __call__(self, **batch: Any) -> SimpleNamespace:
        """Launch the step. Its logits say nothing, since `sample` gives the tokens."""
        if not batch["input_ids"].numel():  # A real model cannot split no tokens into heads.
            raise RuntimeError("the model is run on a batch with no tokens")
        host = self._host_side()
        work = self._work_of(host.requests_in_batch, batch)
        step = self.steps[id(host)] = self._streams.device.step(work)
        self._sampled = [token for each in work for token in step.tokens[each.request]]
        return SimpleNamespace(logits=torch.empty(0))

    def sample(self, scores: torch.Tensor, output_ids: torch.Tensor) -> None:
        """Stand for the runner's `_sample`."""
        output_ids.numpy()[0, : len(self._sampled)] = self._sampled

    def _host_side(self) -> Any:
        tensors = self.inputs_and_outputs
        is_async = hasattr(tensors, "io_pairs")
        return tensors.io_pairs[tensors.current_pair].host_io if is_async else tensors

    def _work_of(self, scheduled: list[Any], batch: dict[str, Any]) -> list[Work]:
        (inputs,), (positions,) = batch["input_ids"].tolist(), batch["position_ids"].tolist()
        queries = [range(*ends) for ends in pairwise(batch["cu_seq_lens_q"].tolist())]
        # The engine may schedule a request for no position at all.
        starts = [
            positions[query.start] if query else future.state.position_offset
            for future, query in zip(scheduled, queries, strict=True)
        ]
        if batch["block_table"] is None:
            groups = range(len(self.config.layer_types))
            by_group = [self._indexed_slots(batch, group, queries, starts) for group in groups]
        else:
            by_group = [
                list(map(self._table_slots, rows)) for rows in batch["block_table"].tolist()
            ]

        work = []
        for row, (future, query) in enumerate(zip(scheduled, queries, strict=True)):
            state = future.state
            is_starting = state.request_id not in self.started
            self.started.add(state.request_id)
            work.append(
                Work(
                    name_of(state.request_id),
                    starts[row],
                    len(query),
                    [slots[row] for slots in by_group],
                    samples=future.has_new_token,
                    tokens=state.initial_tokens + state.generated_tokens if is_starting else None,
                    inputs=inputs[query.start : query.stop],
                )
            )
        return work

    def _indexed_slots(
        self, batch: dict[str, Any], group: int, queries: list[range], starts: list[int]
    ) -> list[list[int]]:
        """Return each request's slots: those that it reads from before the step, then the new."""
        read = self._slots_at(batch["read_index"][group])
        written = self._slots_at(batch["write_index"][group])
        keys = pairwise(batch["cu_seq_lens_k"][self.config.layer_types[group]].tolist())
        rows = []
        for query, start, (first_key, end_of_keys) in zip(queries, starts, keys, strict=True):
            past = read[first_key : end_of_keys - len(query)]
            rows.append([NO_SLOT] * (start - len(past)) + past + written[query.start : query.stop])
        return rows

    def _slots_at(self, indices: torch.Tensor) -> list[int]:
        """An index counts rows, and a block has a page of keys and then one of values."""
        blocks, offsets = divmod(indices.numpy(), _ROWS_PER_TOKEN * self._size)
        slots: list[int] = (blocks * self._size + offsets).tolist()
        return slots

    def _table_slots(self, pages: list[int]) -> list[int]:
        blocks = [page // _ROWS_PER_TOKEN for page in pages if page >= 0]
        return slots_in_blocks(blocks, self._size)
