"""Build SGLang's pools, allocator and tree for a config, as its server does."""

import os
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from sglang.srt.configs.mamba_utils import Mamba2CacheParams, Mamba2StateShape
from sglang.srt.mem_cache import memory_pool
from sglang.srt.mem_cache.allocator import PagedTokenToKVPoolAllocator, TokenToKVPoolAllocator
from sglang.srt.mem_cache.allocator.swa import SWATokenToKVPoolAllocator
from sglang.srt.mem_cache.cache_init_params import CacheInitParams
from sglang.srt.mem_cache.radix_cache import RadixCache
from sglang.srt.mem_cache.registry import TreeCacheBuildContext, create_unified_radix_cache
from sglang.srt.mem_cache.static_kv_storage import kv_storage_of
from sglang.srt.mem_cache.swa_memory_pool import SWAKVPool
from sglang.srt.mem_cache.unified_cache.tree_core_registry import select_tree_core_backend
from sglang.srt.runtime_context import get_context, get_server_args

from kvproof import Config
from kvproof.kit import GroupKind, UsageError

_ROWS_MIN = 64
_CELLS_MAX = 2**23  # Of the request pool's table, which every case fills with zeros.
_ROW_WIDTH_MAX = 2**18  # The longest request, however large the pool.
_ONE_HEAD = {"dtype": torch.float16, "head_num": 1, "head_dim": 8, "device": "cpu"}
_overrides: dict[int, Any] = {}  # The server arguments in force, if any, under their page size.

# By default a window slides only every 128 tokens, which a short case would never reach.
os.environ.setdefault("SGLANG_SWA_EVICTION_INTERVAL", "1")


@dataclass
class Pools:
    """The three objects that SGLang's scheduler keeps its KV books in."""

    requests: Any
    allocator: Any
    tree: Any


def use_page_size(size: int) -> None:
    """Server arguments are process-wide, so only the newest cache of a process can be used."""
    if size not in _overrides:
        while _overrides:
            _overrides.popitem()[1].restore()
        _overrides[size] = get_context().override_server_args(
            page_size=size,
            device="cpu",
            attention_backend="torch_native",
            disable_overlap_schedule=True,
        )
        _overrides[size].install()
        get_server_args()._mamba_cache_chunk_size = 64  # It would otherwise come from a model.


def blocks_by_kind(config: Config) -> dict[GroupKind, int]:
    """Return the size of each group's pool. SGLang has at most one group of a kind."""
    pools = zip(config.groups, config.capacities, strict=True)
    return {group.kind: blocks for group, blocks in pools}


def request_rows(config: Config) -> int:
    """Return the size of the request pool, so the most requests that can be live."""
    return _ROWS_MIN + min(2 * config.capacities[0], _CELLS_MAX // _row_width(config))


def _row_width(config: Config) -> int:
    return min(config.capacities[0] * config.block_size, _ROW_WIDTH_MAX) + 1


def _request_pool(config: Config) -> Any:
    rows, width = request_rows(config), _row_width(config)
    shared = {"size": rows, "row_width": width, "device": "cpu", "enable_memory_saver": False}
    if config.groups[-1].kind != "state":
        return memory_pool.ReqToTokenPool(**shared)
    shape = Mamba2StateShape.create(
        tp_world_size=1,
        intermediate_size=2,
        n_groups=1,
        num_heads=1,
        head_dim=2,
        state_size=1,
        conv_kernel=2,
    )
    return memory_pool.HybridReqToTokenPool(
        **shared,
        mamba_size=config.capacities[-1],
        mamba_spec_state_size=0,
        cache_params=Mamba2CacheParams(shape=shape, layers=[1]),
        mamba_layer_ids=[1],
        enable_mamba_extra_buffer=False,
        enable_overlap_schedule=False,
    )


def _allocator(config: Config, requests: Any) -> Any:
    page, blocks = config.block_size, blocks_by_kind(config)
    size = blocks["full"] * page
    if "window" in blocks:
        window_size = blocks["window"] * page
        kv = SWAKVPool(
            size,
            window_size,
            page,
            swa_attention_layer_ids=[1],
            full_attention_layer_ids=[0],
            **_ONE_HEAD,
        )
        return SWATokenToKVPoolAllocator(
            size, window_size, page, torch.float16, "cpu", kv, need_sort=False
        )
    if "state" in blocks:
        kv = memory_pool.HybridLinearKVPool(
            size,
            page_size=page,
            full_attention_layer_ids=[0],
            mamba_pool=requests.mamba_pool,
            **_ONE_HEAD,
        )
    else:
        kv = memory_pool.MHATokenToKVPool(
            size, page, layer_num=1, enable_memory_saver=False, enable_alt_stream=False, **_ONE_HEAD
        )
    if page == 1:
        return TokenToKVPoolAllocator(size, torch.float16, "cpu", kv, need_sort=False)
    return PagedTokenToKVPoolAllocator(size, page, torch.float16, "cpu", kv, need_sort=False)


def build_pools(core: str, config: Config) -> Pools:
    """Return an empty cache. `core` is `rust`, `python` or `radix`."""
    use_page_size(config.block_size)
    requests = _request_pool(config)
    allocator = _allocator(config, requests)
    return Pools(requests, allocator, build_tree(core, config, requests, allocator))


def build_tree(core: str, config: Config, requests: Any, allocator: Any) -> Any:
    """Return the tree over these pools, or raise `UsageError` if SGLang picks another core."""
    kinds, window = blocks_by_kind(config), max(group.window for group in config.groups)
    params = CacheInitParams(
        disable=False,
        req_to_token_pool=requests,
        token_to_kv_pool_allocator=allocator,
        page_size=config.block_size,
    )
    if core == "radix":
        return RadixCache(params)
    params.tree_core_backend = core
    # SGLang's window does not count the token itself.
    params.sliding_window_size = window - 1 if window else None
    if "state" in kinds:
        allocator.state = requests.state
    kv_storage_of(requests, allocator).bind_window_retention(params.sliding_window_size, None)
    context = TreeCacheBuildContext(
        server_args=get_server_args(),
        params=params,
        is_hybrid_swa="window" in kinds,
        is_hybrid_ssm="state" in kinds,
        enable_hierarchical_cache=False,
        disable_radix_cache=False,
        tp_worker=None,
        model_config=SimpleNamespace(),
        tp_size=1,
        tp_rank=0,
        tp_group=None,
    )
    tree = create_unified_radix_cache(context)
    if select_tree_core_backend(params) != core:
        raise UsageError(
            "SGLang fell back from its Rust core to its Python one; check sglang:python instead"
        )
    return tree
