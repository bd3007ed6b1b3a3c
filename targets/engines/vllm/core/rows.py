"""What vLLM's model runner keeps on the GPU for each request. Its real code keeps it up to date."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np

from kvproof.kit import Inert
from kvproof.targets.engines.vllm.core.layers import Pool


@dataclass
class Row:
    """The runner learns of a request's new blocks, and never of freed ones."""

    request: str
    tokens: list[int]
    prefill_length: int
    computed: int  # The GPU counts for itself. The scheduler's count is only an upper bound.
    first_position: int  # A load may have written all of this one's block.
    blocks: list[list[int]] = field(default_factory=list)  # By the config's groups.
    slots: list[list[int]] = field(default_factory=list)  # Likewise. None in a state group.
    is_new: bool = True
    drafts: int = 0  # How many were proposed for its next step.

    # A Mamba layer has its state in one column of the table, and one after it for each draft.
    column: int = -1
    accepted: int = 1  # Tokens, in its last step. This says which of those states is the real one.
    has_lost_its_state: bool = False  # It was moved here from a block that the request lacks.


class Rows(Inert):
    """Stands for both the runner's `RequestState` and its `BlockTables`."""

    def __init__(self, pool: Pool, count: int) -> None:
        self.req_id_to_index: dict[str, int] = {}
        self.num_computed_tokens_np = np.zeros(count, np.int32)
        self.num_computed_prefill_tokens = np.zeros(count, np.int32)
        self.prefill_len = SimpleNamespace(np=np.zeros(count, np.int32))
        self._pool = pool
        self._rows: dict[int, Row] = {}
        self._free_indices = list(range(count))

    def row_of(self, request: str) -> Row:
        """Raise `KeyError`, as the real runner does, for a request that it was never sent."""
        return self._rows[self.req_id_to_index[request]]

    def add_request(
        self, req_id: str, all_token_ids: Sequence[int], num_computed_tokens: int, **_: Any
    ) -> None:
        """Start a row. In one process the scheduler's own list arrives, so it is copied."""
        index = self.req_id_to_index[req_id] = self._free_indices.pop()
        tokens = list(all_token_ids)
        self._rows[index] = Row(
            req_id, tokens, len(tokens), num_computed_tokens, num_computed_tokens
        )

    def remove_request(self, req_id: str) -> int | None:
        """Return the index that the request had, if it had one."""
        index = self.req_id_to_index.pop(req_id, None)
        if index is not None:
            del self._rows[index]
            self._free_indices.append(index)
        return index

    def append_block_ids(
        self, req_index: int, new_block_ids: Sequence[Sequence[int]], *, overwrite: bool
    ) -> None:
        """Add blocks to each of a row's tables."""
        row, pool = self._rows[req_index], self._pool
        if overwrite:
            row.blocks, row.slots = [[] for _ in pool.tables], [[] for _ in pool.tables]
        for table, blocks, slots in zip(pool.tables, row.blocks, row.slots, strict=True):
            blocks += new_block_ids[table.place]
            if table.kind != "state":
                slots += pool.slots(table, new_block_ids[table.place])
