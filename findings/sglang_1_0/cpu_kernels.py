"""The kernels that EAGLE needs for a chain of drafts, with greedy acceptance."""

import sgl_kernel
import torch


def runs(rows, starts, ends):
    """Return the row and the column of each position in these runs."""
    pairs = zip(starts.tolist(), ends.tolist(), strict=True)
    columns = torch.cat([torch.arange(start, end) for start, end in pairs])
    return rows.long().repeat_interleave((ends - starts).long()), columns


def write_table(rows, table, starts, ends, slots, width):
    table[runs(rows, starts, ends)] = slots.to(table.dtype)


def read_table(rows, table, starts, ends, slots, width):
    slots.copy_(table[runs(rows, starts, ends)])


def read_ahead(rows, table, lengths, slots, width, top_k, steps):
    read_table(rows, table, lengths, lengths + steps, slots, width)


def link(parents, scores, lengths, mask, positions, own, following, *_):
    width = own.shape[1]
    for row, length in enumerate(lengths.tolist()):
        positions[row * width : (row + 1) * width] = torch.arange(length, length + width)
        own[row] = torch.arange(row * width, (row + 1) * width)
        following[row, :-1] = torch.arange(1, width)


def verify(predicts, accept_index, accept_token_num, candidates, target_predict, **_):
    accepted = (candidates[:, 1:] == target_predict[:, :-1]).cumprod(1).sum(1)
    accept_token_num.copy_(accepted)
    predicts.copy_(target_predict.flatten())
    indices = torch.arange(candidates.numel()).view_as(candidates)
    accept_index.copy_(indices.where(indices - indices[:, :1] <= accepted[:, None], -1))


def last_accepted(tokens, counts, last, width):
    last.copy_(tokens.view(-1, width).gather(1, counts.long()[:, None] - 1)[:, 0])


sgl_kernel.assign_req_to_token_pool_cpu = write_table
sgl_kernel.assign_extend_cache_locs_cpu = read_table
sgl_kernel.assign_draft_cache_locs_contiguous_cpu = read_ahead
sgl_kernel.build_tree_kernel_efficient_cpu = link
sgl_kernel.verify_tree_greedy_cpu = verify
sgl_kernel.fill_bonus_tokens_cpu = last_accepted
