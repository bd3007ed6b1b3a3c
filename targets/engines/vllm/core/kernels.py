"""What the model runner's kernels do to KV, as launches on the simulated device."""

from collections.abc import Sequence
from typing import Any

import torch
from vllm.v1.worker import utils as worker_utils

from kvproof import NO_SLOT, Copy, Work
from kvproof.kit import INERT, Device, Draft, Inert, Ticket, swapped
from kvproof.targets.engines.vllm.core.layers import NULL_BLOCK, Pool
from kvproof.targets.engines.vllm.core.rows import Row, Rows

_STATE_MOVE = "a state move"
_UNPINNED = [(worker_utils, "async_tensor_h2d", lambda ids, device: torch.from_numpy(ids))]


class Kernels(Inert):
    """The runner calls these in its own order. Each has the name that it is called by."""

    def __init__(self, pool: Pool, rows: Rows, device: Device, vllm_config: Any) -> None:
        self.step: Ticket = INERT  # The last that was launched.
        self.batch: list[tuple[Row, int]] = []  # Each with its number of tokens in the step.
        self._pool = pool
        self._rows = rows
        self._device = device
        self._vllm_config = vllm_config
        self._length_max: int = vllm_config.model_config.max_model_len
        self._plan: Any = None
        self._state_groups = [at for at, table in enumerate(pool.tables) if table.kind == "state"]
        self._state_size = (
            pool.tables[self._state_groups[0]].block_size if self._state_groups else 0
        )
        # A draft model's layer joins the first group of attention.
        has_draft_model = vllm_config.num_lookahead_tokens > 0
        attention = [at for at, table in enumerate(pool.tables) if table.kind != "state"]
        self._draft_group = attention[0] if has_draft_model else None

    def begin_batch(self, scheduler_output: Any) -> None:
        """Note which rows the step is for."""
        counts = scheduler_output.num_scheduled_tokens
        self.batch = [(self._rows.row_of(request), count) for request, count in counts.items()]
        self._plan = scheduler_output

    # Whole blocks.

    def zero_block_ids(self, block_ids: Sequence[int]) -> None:
        """Wipe blocks that have just been allocated."""
        width = self._pool.width
        self._device.zero([range(block * width, (block + 1) * width) for block in block_ids])

    def copy_blocks(self, caches: object, num_blocks: int, copies: Any) -> None:
        """Have vLLM's own function copy the blocks' numbers, and see what it has put where."""
        numbers = torch.arange(num_blocks).unsqueeze(1)
        with swapped(_UNPINNED):
            worker_utils.copy_kv_cache_blocks_inplace([numbers], num_blocks, copies)
        sources = enumerate(numbers.flatten().tolist())
        made = [self._pool.copy(source, target) for target, source in sources if source != target]
        self._device.copy("a block copy", made)

    # Mamba states.

    def preprocess_state(self, *_: object) -> None:
        """Move each state to the column in which the step will end."""
        if not self._state_groups:
            return
        moves: list[Copy] = []
        for row, count in self.batch:
            if row.is_new:
                row.column = (row.computed - 1) // self._state_size
            column = (row.computed + count - 1) // self._state_size
            if row.column >= 0 and column != row.column:
                source = row.column + row.accepted - 1
                row.has_lost_its_state = NO_SLOT in self._state_slots(row, source)
                moves += self._moves(row, source, column)
                row.accepted = 1
            row.column = column
        if moves:
            self._device.copy(_STATE_MOVE, moves)

    def postprocess_state(self, *_: object) -> None:
        """Where accepted drafts have reached a block's end, save the state at that end."""
        if not self._state_groups:
            return
        moves: list[Copy] = []
        for row, _count in self.batch:
            row.accepted = max(len(self.step.tokens[row.request]), 1)
            before_drafts = row.computed - row.accepted + 1
            full_blocks = row.computed // self._state_size
            drafts_in_them = full_blocks * self._state_size - before_drafts
            if drafts_in_them >= 0:
                moves += self._moves(row, row.column + drafts_in_them, full_blocks - 1)
                if full_blocks - 1 == row.column:
                    row.accepted = 1
        if moves:
            self._device.copy(_STATE_MOVE, moves)

    def _moves(self, row: Row, source: int, target: int) -> list[Copy]:
        pairs = zip(self._state_slots(row, source), self._state_slots(row, target), strict=True)
        return [Copy(*pair, 1) for pair in pairs if NO_SLOT not in pair and source != target]

    def _state_slots(self, row: Row, column: int) -> list[int]:
        return [self._pool.state_slot(row.blocks[group], column) for group in self._state_groups]

    # The model.

    def run_fullgraph(self, *_: object) -> Any:
        """Launch the step, and move each row on by what it will accept."""
        work = [self._work(row, count) for row, count in self.batch]
        if self._pool.mixes_formats:
            for row, count in self.batch:
                self._read_masked_slots(row, row.computed + count)
        self.step = self._device.step(work)
        for (row, count), each in zip(self.batch, work, strict=True):
            tokens = self.step.tokens[row.request]
            row.computed += count - each.drafts + max(len(tokens) - 1, 0)
            row.tokens += tokens
            row.is_new = row.has_lost_its_state = False
        return torch.Tensor()  # The hidden states.

    def _read_masked_slots(self, row: Row, end: int) -> None:
        """Attention reads whole blocks. One slot stands for the rest of a newly begun one."""
        for group, table in enumerate(self._pool.tables):
            block_start = end - end % table.block_size
            is_begun_by_this_step = row.computed <= block_start < end
            may_have_been_loaded = block_start <= row.first_position
            has_next_slot = end < len(row.slots[group])  # A state group has no slots here.
            if is_begun_by_this_step and has_next_slot and not may_have_been_loaded:
                self._device.read_blank(row.request, group, row.slots[group][end])

    def _inner_checkpoint(self, row: Row, group: int, start: int, end: int) -> tuple[int, int]:
        """Ask as the attention backends do: after how many tokens, if any, and in which slot."""
        if hasattr(self._plan, "mamba_prefill_checkpoints"):  # After 0.35, the scheduler says.
            by_group = self._plan.mamba_prefill_checkpoints or {}
            by_request = by_group.get(self._pool.tables[group].place, {})
            offset, block = by_request.get(row.request, (0, NULL_BLOCK))
            return offset, self._pool.state_slot([block], 0)
        from vllm.model_executor.layers.mamba import checkpoint

        cache = self._pool.kv_cache_config
        (offset,), (column,) = checkpoint.compute_mamba_prefill_checkpoints(
            [end],
            [end - start],
            hash_block_size=cache.hash_block_size,
            mamba_block_size=self._state_size,
            checkpoint_alignment=self._pool.checkpoint_alignment,
            cache_hit_alignment_tokens=cache.cache_hit_alignment_tokens,
            num_hash_lookahead_tokens=self._vllm_config.num_hash_lookahead_tokens,
        )
        return offset, self._pool.state_slot(row.blocks[group], column)

    def _work(self, row: Row, count: int) -> Work:
        start, end = row.computed, row.computed + count
        drafts = len(self._plan.scheduled_spec_decode_tokens.get(row.request, ()))
        slots = list(row.slots)
        for group in self._state_groups:
            states = slots[group] = [NO_SLOT] * end
            if start and not row.has_lost_its_state:
                column = row.column + row.accepted - 1
                states[start - 1] = self._pool.state_slot(row.blocks[group], column)
            if self._pool.checkpoint_alignment and not drafts:
                offset, slot = self._inner_checkpoint(row, group, start, end)
                if offset:
                    states[start + offset - 1] = slot
            for offset, position in enumerate(range(end - drafts - 1, end)):
                states[position] = self._pool.state_slot(row.blocks[group], row.column + offset)
        return Work(
            row.request,
            start,
            count,
            slots,
            samples=end >= row.prefill_length,
            drafts=drafts,
            pads=not row.drafts,
            tokens=list(row.tokens) if row.is_new else None,
            inputs=row.tokens[start:end],
        )

    def propose(self, *_: object, num_speculative_tokens: int, **__: object) -> Any:
        """Run the draft model, if there is one. It writes KV for all but its last guess."""
        for row, _count in self.batch:
            row.drafts = num_speculative_tokens
        if (group := self._draft_group) is not None:
            guesses = max(num_speculative_tokens - 1, 0)
            drafts = [
                Draft(row.request, row.slots[group], min(guesses, self._length_max - row.computed))
                for row, _count in self.batch
            ]
            self._device.draft(group, drafts)
        return INERT
