"""What SGLang keeps for its whole process, made one engine's own for the length of a call."""

import math
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed
from sglang.srt import runtime_context
from sglang.srt.arg_groups import mamba_hook, speculative_hook
from sglang.srt.distributed import bootstrap
from sglang.srt.environ import envs
from sglang.srt.managers import scheduler
from sglang.srt.managers.schedule_policies import planner
from sglang.srt.managers.schedule_policies.rankers import cache_agnostic
from sglang.srt.managers.scheduler_components import prefill_admission
from sglang.srt.mem_cache import kv_cache_configurator, unified_radix_cache
from sglang.srt.mem_cache.cpp_utils import native_hash
from sglang.srt.mem_cache.pool_host import common as host_pools
from sglang.srt.model_executor import pool_configurator
from sglang.srt.observability import req_time_stats
from sglang.srt.platforms import current_platform
from torch.testing._internal.distributed.fake_pg import FakeStore

from kvproof.kit import INERT, Swap, swapped
from kvproof.targets.engines.sglang.server.storage import PageHasher

_OWN_CHECKS = (
    "SGLANG_ENABLE_RUNNING_REQS_CHECK",
    "SGLANG_ENABLE_STRICT_MEM_CHECK_DURING_BUSY",
    "SGLANG_ENABLE_TREE_CACHE_SANITY_CHECK",
)


class _Clock:
    """Stamps requests. UniBoost ranks them by their stamps, so real time would change a case."""

    def __init__(self) -> None:
        self._milliseconds = 0

    def perf_counter(self) -> float:
        self._milliseconds += 1
        return self._milliseconds / 1000

    time = perf_counter


class Process:
    """SGLang expects one scheduler to a process, and the harness compares one with a new one."""

    def __init__(self, options: Mapping[str, Any], swaps: list[Swap], *, has_host: bool) -> None:
        settings = {
            **dict.fromkeys(_OWN_CHECKS, 1),
            # It takes a row for stale while a decode server restores its hit from the host.
            "SGLANG_CHECK_KV_PAGE_INVARIANTS": not (options["decode_only"] and has_host),
            "SGLANG_DISAGGREGATION_DEFERRED_DECODE_KV_RELEASE_TIMEOUT": math.inf,
            "SGLANG_UNIFIED_RADIX_TREE_CORE_BACKEND": options["core"],
            "SGLANG_SWA_EVICTION_INTERVAL": options["window_interval"],
            "SGLANG_OPT_RELEASE_PREFILL_SWA": options["releases_window"],
            "SGLANG_OPT_MAMBA_HOST_ONLY_CHECKPOINT": options["host_states"],
            "SGLANG_OPT_MAMBA_SKIP_DECODE_LOCK": options["releases_state"],
            "SGLANG_DECODE_STATE_FREE_RADIX": options["decode_no_states"],
        }
        self._swaps = [
            *swaps,
            *(_setting(name, value) for name, value in settings.items()),
            (scheduler, "TEST_RETRACT", bool(options["retract_every"])),
            (scheduler, "TEST_RETRACT_INTERVAL", options["retract_every"]),
            (planner, "WAITING_QUEUE_PREFIX_MATCH_MAX", options["long_queue"]),
            (prefill_admission, "_use_exact_chunk_fill", lambda: options["exact_chunks"]),
            (current_platform, "empty_cache", INERT),  # It would collect all garbage.
            (native_hash, "_load_native_hash_module", PageHasher),
            (cache_agnostic, "random", random.Random(0)),  # For the policy of that name.
            (req_time_stats, "time", _Clock()),
            (scheduler, "logging", INERT),  # It warns of each refused flush, past its own logger.
            (torch.Tensor, "pin_memory", _itself),
        ]

    @contextmanager
    def starting(self, arguments: Any) -> Iterator[None]:
        """Publish a new engine's `ServerArgs`, and keep the context that its start fills in."""
        with swapped([*self._swaps, *_while_starting(), *_context(_new_context())]):
            ranks = runtime_context.SpawnRanks(world_rank=0, gpu_id=0)
            runtime_context.publish(arguments, role="scheduler", ranks=ranks)
            yield
            self._swaps += _context(runtime_context.get_context())

    @contextmanager
    def running(self) -> Iterator[None]:
        """Make this the process's engine for a while."""
        with swapped(self._swaps), torch.compiler.set_stance("force_eager"):
            yield


def _new_context() -> Any:
    return runtime_context.RuntimeContext(runtime_context.ParallelContext())


def _context(wanted: Any) -> list[Swap]:
    """Return what turns the one `RuntimeContext` of the process into a twin of this one."""
    shared = runtime_context.get_context()
    pairs = (shared, wanted), (shared.parallel, wanted.parallel)
    return [
        (owner, name, getattr(source, name))
        for owner, source in pairs
        for name in owner.__slots__
        if name != "parallel"
    ]


def _setting(name: str, value: object) -> Swap:
    """Stand for one of SGLang's environment variables."""
    return getattr(envs, name), "get", lambda: value


def _itself(tensor: Any, *_: object) -> Any:
    return tensor


def _while_starting() -> list[Swap]:
    return [
        # A GPU server has these two, which SGLang refuses on a CPU.
        (mamba_hook, "_platform_supports_mamba_cache_extra_buffer", lambda: True),
        (speculative_hook, "_disable_overlap_schedule_for_cpu", INERT),
        # With no radix cache, this would size a window's pool, which is to be as drawn.
        (pool_configurator.SWARequestCapPoolConfigurator, "is_applicable", INERT),
        (host_pools, "_cuda_host_register", INERT),
        (bootstrap, "init_parallel_runtime", _join_groups),
        (scheduler, "create_scheduler_watchdog", INERT),  # A thread.
        # These would change the whole process, keep every tree alive, or take a second.
        (scheduler, "set_random_seed", INERT),
        (unified_radix_cache, "atexit", INERT),
        (kv_cache_configurator, "gc", INERT),
    ]


_init_parallel_runtime = bootstrap.init_parallel_runtime
_groups: dict[str, Any] = {}


def _join_groups(**arguments: Any) -> None:
    """Every engine shares the process groups of the first. They have one rank, and no socket."""
    stamps = runtime_context.get_parallel()._stamp
    if not _groups:
        torch.distributed.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
        new_group = torch.distributed.new_group
        with swapped(
            [
                (
                    torch.distributed,
                    "new_group",
                    lambda ranks, **_: new_group(ranks, backend="fake"),
                ),
                (bootstrap, "_bind_threads_if_cpu", INERT),
                (bootstrap, "_init_cpu_threads_env", INERT),
            ]
        ):
            _init_parallel_runtime(**arguments)
        _groups.update(runtime_context.get_parallel()._stamp)
    stamps.update(_groups)
