"""Each cache on its fastest fair path: key building, lookup, allocation, commit and release."""

from array import array
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch

from kvproof import BlockManager, Config, KVCache, Layout, Prompt
from kvproof.harness.execution.registry import load_target

MODEL_LEN_MAX = 2**17


class Side(Protocol):
    def as_array(self, tokens: Any) -> Any:
        """Return the tokens in the array type that this side reads fastest."""

    def prefill(self, prompts: Sequence[Any]) -> int:
        """Serve the prompts one at a time, and return the hit tokens."""


class Kvproof:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.manager = BlockManager(config)

    def as_array(self, tokens: Any) -> Any:
        return tokens

    def prefill(self, prompts: Sequence[Any]) -> int:
        manager, hits = self.manager, 0
        for number, tokens in enumerate(prompts):
            hit = manager.admit(number, Prompt(tokens))
            assert hit is not None
            hits += hit
            manager.commit(number)
            manager.release(number)
        return hits

    def decoder(self, prompts: Sequence[Any]) -> Callable[[int], torch.Tensor]:
        """Admit the prompts, and return a function that runs one decode step of them all."""
        cache = KVCache(self.config, [Layout(1, (), torch.int8)])
        names = list(range(len(prompts)))
        for name, tokens in zip(names, prompts, strict=True):
            cache.admit(name, Prompt(tokens))
            cache.commit(name)

        def step(token: int) -> torch.Tensor:
            for name in names:
                granted = cache.extend(name, [token])
                assert granted
            slots = cache.slot_mapping(names)
            cache.commit(*names)
            return slots

        return step


class Vllm:
    """With xxhash, the fastest of its block hashes, and no separate commit."""

    def __init__(self, config: Config) -> None:
        from vllm.sampling_params import SamplingParams
        from vllm.utils.hashing import xxhash
        from vllm.v1.core.kv_cache_utils import get_request_block_hasher
        from vllm.v1.request import Request

        from kvproof.targets.engines.vllm.release_0_35 import build_manager

        self._size = config.block_size
        self.manager = build_manager(config, MODEL_LEN_MAX)
        sampling = SamplingParams(max_tokens=MODEL_LEN_MAX)
        hasher = get_request_block_hasher(config.block_size, xxhash)
        self._request = lambda name, tokens: Request(
            name, tokens, sampling, None, block_hasher=hasher
        )

    def as_array(self, tokens: Any) -> Any:
        return tokens.astype(np.int32)

    def _admit(self, name: str, tokens: Any) -> tuple[Any, int]:
        request = self._request(name, tokens)
        blocks, hit, request.shared_prefix_boundary = self.manager.get_computed_blocks(request)
        allocated = self.manager.allocate_slots(request, len(tokens) - hit, hit, blocks)
        assert allocated is not None
        request.num_computed_tokens = len(tokens)
        return request, hit

    def prefill(self, prompts: Sequence[Any]) -> int:
        hits = 0
        for number, tokens in enumerate(prompts):
            self.manager.new_step_starts()
            request, hit = self._admit(str(number), tokens)
            hits += hit
            self.manager.free(request)
        return hits

    def decoder(self, prompts: Sequence[Any]) -> Callable[[int], torch.Tensor]:
        manager, size = self.manager, self._size
        requests = [
            self._admit(str(number), tokens.tolist())[0] for number, tokens in enumerate(prompts)
        ]
        last_blocks = np.array(
            [manager.get_block_ids(request.request_id)[0][-1] for request in requests]
        )
        positions = np.array([len(tokens) for tokens in prompts])

        def step(token: int) -> torch.Tensor:
            manager.new_step_starts()
            for row, request in enumerate(requests):
                request.append_output_token_ids(token)
                if added := manager.allocate_slots(request, 1).blocks[0]:
                    last_blocks[row] = added[0].block_id
                request.num_computed_tokens += 1
            slots = torch.from_numpy(last_blocks * size + positions % size)
            positions[:] += 1
            return slots

        return step


class Sglang:
    """With no separate commit, and through `allocator.alloc`: the paged kernel is slow on a CPU."""

    def __init__(self, config: Config, core: str) -> None:
        from sglang.srt.mem_cache.allocator import PagedTokenToKVPoolAllocator
        from sglang.srt.mem_cache.memory_pool import ReqToTokenPool

        from kvproof.targets.engines.sglang.pools import build_tree, use_page_size

        self._size = size = config.block_size
        use_page_size(size)
        self.requests = ReqToTokenPool(1, MODEL_LEN_MAX, "cpu", False)
        self.allocator = PagedTokenToKVPoolAllocator(
            config.num_blocks * size, size, torch.float16, "cpu", None, False
        )
        self.tree = build_tree(core, config, self.requests, self.allocator)

    def as_array(self, tokens: Any) -> Any:
        return array("q", tokens.astype(np.int64).tobytes())

    def prefill(self, prompts: Sequence[Any]) -> int:
        from sglang.srt.managers.req import Req
        from sglang.srt.managers.req_types import FINISH_LENGTH
        from sglang.srt.mem_cache.allocation import alloc_req_slots
        from sglang.srt.mem_cache.common import evict_from_tree_cache, release_kv_cache
        from sglang.srt.mem_cache.static_kv_storage import kv_storage_of
        from sglang.srt.sampling.sampling_params import SamplingParams

        tree, size, hits = self.tree, self._size, 0
        storage, sampling = (
            kv_storage_of(self.requests, self.allocator),
            SamplingParams(max_new_tokens=1),
        )
        for number, tokens in enumerate(prompts):
            req = Req(
                str(number),
                "",
                tokens if isinstance(tokens, array) else array("q", tokens),
                sampling,
            )
            req.init_next_round_input(tree)
            req.lock = tree.lock(req.last_node)
            hit, length = req.prefix_len, len(tokens)
            prefix = tree.prefix_device_indices(req) if hit else None
            row = self.requests.req_to_token[alloc_req_slots(storage, None, [req], tree)[0]]
            count = -(-(length - hit) // size) * size
            evict_from_tree_cache(tree, count)
            if hit:
                row[:hit] = prefix
            row[hit:length] = self.allocator.alloc(count)[: length - hit]
            req.kv.set_row_len(length)
            req.finished_reason = FINISH_LENGTH(0)
            release_kv_cache(req, tree, checkpoint=True)
            hits += hit
        return hits


def load_sides() -> tuple[dict[str, Callable[[Config], Any]], dict[str, str]]:
    """Return each side's factory, and the versions."""
    versions = {
        name: v
        for engine in ("vllm", "sglang")
        for name, v in load_target(engine)[0].versions.items()
    }
    sides: dict[str, Callable[[Config], Any]] = {"kvproof": Kvproof, "vLLM": Vllm}
    for core in ("rust", "python", "radix"):
        sides[f"SGLang {core}"] = lambda config, core=core: Sglang(config, core)  # type: ignore[misc]
    return sides, versions
