"""EAGLE's kernels, for a chain of drafts. The drafts that are accepted are the harness's choice."""

from typing import Any

import torch
from sglang.kernels.ops.kvcache import cache_move
from sglang.kernels.ops.speculative import cache_locs, eagle, spec_tree
from sglang.srt.managers import overlap_utils
from sglang.srt.mem_cache import allocation

from kvproof.kit import INERT, Swap
from kvproof.targets.engines.sglang.server.models import VOCABULARY

REJECTED = VOCABULARY - 1
"""What the model predicts at each position after the last that is to be accepted."""


def swaps() -> list[Swap]:
    """Return these, each in the place of SGLang's native one."""
    return [
        (allocation, "assign_req_to_token_pool_cpu", assign_slots),
        (cache_locs, "assign_extend_cache_locs_cpu", gather_slots),
        (cache_locs, "assign_draft_cache_locs_contiguous_cpu", gather_draft_slots),
        (spec_tree, "sgl_build_tree_kernel_efficient_cpu", build_chain),
        (spec_tree, "sgl_verify_tree_greedy_cpu", verify_chain),
        (eagle, "fill_bonus_tokens_cpu", pick_last_tokens),
        (overlap_utils, "gather_spec_extras", gather_rows),
        (cache_move, "copy_all_layer_kv_cache_cpu", INERT),  # With a chain, only a warm-up's.
    ]


def assign_slots(rows: Any, table: Any, starts: Any, ends: Any, slots: Any, *_: object) -> None:
    """Write runs of slots into the requests' rows."""
    done = 0
    for row, start, end in zip(rows.tolist(), starts.tolist(), ends.tolist(), strict=True):
        table[row, start:end] = slots[done : done + end - start]
        done += end - start


def gather_slots(rows: Any, table: Any, starts: Any, ends: Any, slots: Any, *_: object) -> None:
    """Read runs of slots from the requests' rows."""
    done = 0
    for row, start, end in zip(rows.tolist(), starts.tolist(), ends.tolist(), strict=True):
        slots[done : done + end - start] = table[row, start:end]
        done += end - start


def gather_draft_slots(
    rows: Any, table: Any, lengths: Any, slots: Any, width: int, top_k: int, steps: int
) -> None:
    """Read the slots that follow each request's last token."""
    gather_slots(rows, table, lengths, lengths + top_k * steps, slots)


def build_chain(
    parents: Any,
    scores: Any,
    lengths: Any,
    mask: Any,
    positions: Any,
    indices: Any,
    next_indices: Any,
    *_: object,
) -> None:
    """Give each draft its position, and link it to the next."""
    offsets = torch.arange(indices.shape[1])
    positions.copy_((lengths[:, None] + offsets).flatten())
    indices.copy_(torch.arange(indices.numel()).view_as(indices))
    next_indices[:, :-1] = offsets[1:]


def verify_chain(
    predicts: Any, accept_index: Any, accept_token_num: Any, target_predict: Any, **_: object
) -> None:
    """Accept each request's tokens up to the first that is `REJECTED`."""
    width = target_predict.shape[1]
    for row, predicted in enumerate(target_predict.tolist()):
        accepted = [token for token in predicted if token != REJECTED]
        indices = torch.arange(len(accepted)) + row * width
        predicts[indices] = torch.tensor(accepted, dtype=predicts.dtype)
        accept_index[row, : len(accepted)] = indices
        accept_token_num[row] = len(accepted) - 1


def pick_last_tokens(tokens: Any, counts: Any, last: Any, width: int) -> None:
    """Find the last accepted token of each request."""
    last.copy_(tokens.flatten()[torch.arange(len(counts)) * width + counts - 1])


def gather_rows(indices: Any, *buffers: Any) -> tuple[Any, ...]:
    """Read the same rows of several buffers."""
    return tuple(None if buffer is None else buffer[indices] for buffer in buffers)
