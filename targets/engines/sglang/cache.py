"""SGLang's cache under the Cache contract, called as its scheduler calls it."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from sglang.srt.managers.req import Req
from sglang.srt.managers.req_types import FINISH_LENGTH
from sglang.srt.managers.schedule_batch import ScheduleBatch
from sglang.srt.mem_cache.allocation import alloc_for_decode, alloc_for_extend
from sglang.srt.mem_cache.common import checkpoint_kv_cache, release_kv_cache
from sglang.srt.model_executor.forward_batch_info import ForwardMode
from sglang.srt.sampling.sampling_params import SamplingParams

from kvproof import NO_SLOT, Config, Copy, Counters, Prompt
from kvproof.targets.engines.blocks import blocks_needed
from kvproof.targets.engines.sglang.pools import blocks_by_kind, build_pools, request_rows

_DECODER_ONLY = SimpleNamespace(is_encoder_decoder=False)
_SAMPLING = SamplingParams(max_new_tokens=2**20)  # More than any request generates.
_LAST_TOKEN = 0  # Any id will do, since its KV is never computed.
_STATES_TO_ADMIT = 2  # One for the request itself, and one for the snapshot that it may lock.
_LONG_PREFILL = 512


@dataclass
class _Live:
    """One of SGLang's requests, with the positions that are in its step."""

    req: Any
    start: int
    end: int


class _PoolSize(NamedTuple):
    """One pool's slots, by SGLang's own counters."""

    capacity: int
    free: int
    evictable: int
    protected: int

    @property
    def available(self) -> int:
        return self.free + self.evictable


def make_request(name: str, prompt: Prompt) -> Any:
    """Return SGLang's `Req` for a prompt, with tokens and no text."""
    scope, tokens = prompt.scope, array("q", np.asarray(prompt.tokens, np.int64).tobytes())
    return Req(
        name,
        "",
        tokens,
        _SAMPLING,
        lora_id=scope.lora,
        extra_key=scope.extra_key,
        cache_salt=scope.salt,
    )


def _take_pages(allocator: Any, *lengths: Any, **more: Any) -> Any:
    """Give a long prefill whole pages at once. With no GPU, SGLang's kernel for that is slow."""
    prefix_length, *_, count = lengths
    if count < _LONG_PREFILL or int(prefix_length) % allocator.page_size:
        return type(allocator).alloc_extend(allocator, *lengths, **more)
    page = allocator.page_size
    return allocator.alloc(blocks_needed(count, page) * page)[:count]


class SglangCache:
    """A Cache that also orders copies of states, counts its slots and audits itself."""

    def __init__(self, core: str, config: Config) -> None:
        pools = build_pools(core, config)
        self.requests, self.allocator, self.tree = pools.requests, pools.allocator, pools.tree
        self._config = config
        self._blocks = blocks_by_kind(config)
        self._live: dict[str, _Live] = {}
        self._copies: list[Copy] = []
        if "state" in self._blocks:
            self.requests.mamba_pool.copy_from = self._copy_states
        elif "window" not in self._blocks and config.block_size > 1:
            self.allocator.alloc_extend = partial(_take_pages, self.allocator)

    def begin_step(self) -> None:
        pass

    def admit(self, request: str, prompt: Prompt, budget: int) -> int | None:
        if len(self._live) == request_rows(self._config) or not self._has_states_for_one_more():
            return None
        req = make_request(request, prompt)
        req.init_next_round_input(self.tree)
        hit = int(req.prefix_len)
        live = _Live(req, start=hit, end=hit)
        req.lock = self.tree.lock(req.last_node)
        if not self._prefill(live, min(budget, len(prompt.tokens) - hit)):
            self.tree.unlock(req.lock)
            if req.kv.holds_mamba:
                release_kv_cache(req, self.tree, checkpoint=False)
            return None
        self._live[request] = live
        if req.kv.mamba_cow_src_index is not None:
            self._copy_states(req.kv.mamba_cow_src_index, req.kv.mamba_pool_idx)
        req.kv.mamba_cow_src_index, req.kv.mamba_needs_clear = None, False
        return hit

    def extend(self, request: str, tokens: Sequence[int]) -> bool:
        live = self._live[request]
        req = live.req
        if live.end < len(req.origin_input_ids):
            req.init_next_round_input()
            return self._prefill(live, len(tokens))
        if not self._fits(live.end, live.end + 1):
            return False
        req.output_ids.extend(tokens)
        batch = self._batch(req, ForwardMode.DECODE, live.end)
        batch.req_pool_indices = batch.req_pool_indices_cpu = torch.tensor([req.kv.req_pool_idx])
        alloc_for_decode(batch, token_per_req=1)
        req.decode_batch_idx += 1
        live.end += 1
        return True

    def slots(self, request: str, group: int) -> Any:
        live = self._live[request]
        kind, kv = self._config.groups[group].kind, live.req.kv
        if kind == "state":  # One slot, updated in place.
            read_and_written = (live.start - 1, live.end - 1)
            return [
                int(kv.mamba_pool_idx) if position in read_and_written else NO_SLOT
                for position in range(live.end)
            ]
        row = self.requests.req_to_token[kv.req_pool_idx, : live.end]
        if kind == "window":
            row = self.allocator.translate_loc_from_full_to_swa(row.long())
        padding_end = self._config.block_size  # Page 0 is padding, and stands for no slot.
        return np.where(row.numpy() >= padding_end, row.numpy(), NO_SLOT)

    def commit(self, request: str) -> None:
        live = self._live[request]
        live.start = live.end
        if not live.req.output_ids:  # Decoded tokens reach the tree only when the request ends.
            checkpoint_kv_cache(live.req, self.tree)

    def release(self, request: str) -> None:
        live = self._live.pop(request)
        req = live.req
        has_finished = live.end >= len(req.origin_input_ids)
        if has_finished:
            req.output_ids.append(_LAST_TOKEN)  # It was sampled, and never computed.
            req.finished_reason = FINISH_LENGTH(len(req.output_ids))
        release_kv_cache(req, self.tree, checkpoint=has_finished)

    def clear(self) -> bool:
        self.tree.reset()
        self.requests.clear()
        self.allocator.clear()
        return True

    def take_copies(self) -> list[Copy]:
        copies, self._copies = self._copies, []
        return copies

    def counters(self) -> dict[str, Counters]:
        """As in SGLang's own leak check, an idle cache may hold nothing outside the tree."""
        counters = {}
        for name, size in self._sizes().items():
            outside_tree = size.capacity - size.available - size.protected
            counters[name] = Counters(
                size.capacity,
                size.free,
                held=outside_tree if self._live else 0,
                shared=size.protected,
                cached=size.evictable,
            )
        return counters

    def audit(self) -> list[str]:
        try:
            if not self._live and hasattr(self.tree, "sanity_check"):
                self.tree.sanity_check()
        except AssertionError as error:
            return [str(error)]
        return []

    def _sizes(self) -> dict[str, _PoolSize]:
        """Return the size of each pool, by the kind of its group."""
        tree, allocator = self.tree, self.allocator
        page, has_windows = self._config.block_size, "window" in self._blocks
        free = allocator.full_available_size() if has_windows else allocator.available_size()
        capacity = self._blocks["full"] * page
        sizes = {"full": _PoolSize(capacity, free, tree.evictable_size(), tree.protected_size())}
        if has_windows:
            ((pool, _),) = tree.window_lengths()
            sizes["window"] = _PoolSize(
                self._blocks["window"] * page,
                allocator.swa_available_size(),
                tree.window_evictable_size(pool),
                tree.window_protected_size(pool),
            )
        if "state" in self._blocks:
            sizes["state"] = _PoolSize(
                self._blocks["state"],
                allocator.state.slots.available_size(),
                tree.mamba_evictable_size(),
                tree.mamba_protected_size(),
            )
        return sizes

    def _fits(self, start: int, end: int) -> bool:
        """SGLang raises when it runs out, so its scheduler first counts the room."""
        page = self._config.block_size
        needed = (blocks_needed(end, page) - blocks_needed(start, page)) * page
        return all(
            needed <= size.available for kind, size in self._sizes().items() if kind != "state"
        )

    def _has_states_for_one_more(self) -> bool:
        return "state" not in self._blocks or self._sizes()["state"].available >= _STATES_TO_ADMIT

    def _prefill(self, live: _Live, count: int) -> bool:
        """Give slots to the prompt's next `count` tokens, or return False if they do not fit."""
        if not self._fits(live.end, live.end + count):
            return False
        live.req.extend_end = live.end + count
        batch = self._batch(live.req, ForwardMode.EXTEND, live.end + count)
        batch.prefix_lens = [live.end]
        batch.extend_lens = [count]
        batch.extend_num_tokens = count
        alloc_for_extend(batch)
        live.req.extend_batch_idx += 1
        live.end += count
        return True

    def _batch(self, req: Any, mode: Any, length: int) -> Any:
        batch = ScheduleBatch([req], self.requests, self.allocator, self.tree, _DECODER_ONLY, "cpu")
        batch.forward_mode = mode
        batch.seq_lens = batch.seq_lens_cpu = torch.tensor([length])
        return batch

    def _copy_states(self, source: Any, target: Any) -> None:
        last_group = len(self._config.groups) - 1
        self._copies.append(Copy(int(source), int(target), length=1, group=last_group))
