"""The implementation against itself: cost at ten times the size, and copies against a plain one."""

import random
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch

from benchmarks.sides import Kvproof
from benchmarks.timing import Trial, interleaved, show_rates, show_ratio
from benchmarks.workloads import BLOCK_SIZE, random_prompts
from kvproof import Config, KVCache, Layout, Prompt

_MEASURED = 4000


def _capacity(blocks: int) -> Callable[[], object]:
    side = Kvproof(Config(BLOCK_SIZE, blocks))
    side.prefill(random_prompts(blocks // 12, 64, 512))  # Full, so that every request evicts.
    return partial(side.prefill, random_prompts(_MEASURED, 64, 512, seed=1))


def _live(requests: int) -> Callable[[], object]:
    """Both sizes run 64 steps, and the caller allows for the larger one's extra requests."""
    step = Kvproof(Config(BLOCK_SIZE, 2**17)).decoder(random_prompts(requests, 64, 512))
    return lambda: [step(token) for token in range(64)]


def _children(children: int) -> Callable[[], object]:
    side = Kvproof(Config(BLOCK_SIZE, children + 1, partial_reuse=True))
    prompts = random_prompts(children + _MEASURED, BLOCK_SIZE + 1, BLOCK_SIZE + 1)
    for prompt in prompts:
        prompt[:3] = 7  # Every lookup is a partial hit, and each new child evicts an old one.
    side.prefill(prompts[:children])
    return partial(side.prefill, prompts[children:])


def _clear(prompts: int) -> Callable[[], object]:
    side = Kvproof(Config(BLOCK_SIZE, prompts * 32))
    side.prefill(random_prompts(prompts, 64, 512))
    return side.manager.clear


def tenfold(repeats: int) -> None:
    print("\nTen times the size")
    for title, trial, small, extra_work, most in (
        ("capacity, cost per request", _capacity, 2**15, 1, 1.5),
        ("live requests, cost per request", _live, 256, 10, 1.5),
        ("children of a node, cost per request", _children, 2000, 1, 1.5),
        ("requests cached, time to clear", _clear, 2000, 1, 12),
    ):
        seconds, _ = interleaved(
            {str(size): partial(trial, size) for size in (small, 10 * small)}, repeats
        )
        before, after = map(statistics.median, seconds.values())
        show_ratio(f"{small:,} to {10 * small:,} {title}", after / before / extra_work, most=most)


def _scattered_request(device: str, blocks: int, layout: Layout) -> KVCache:
    """Return a cache whose one request has its blocks in a random order."""
    cache = KVCache(Config(BLOCK_SIZE, blocks, host_blocks=blocks), [layout], device=device)
    for name in range(blocks):
        cache.admit(name, Prompt([1]))
    for name in random.Random(0).sample(range(blocks), blocks):
        cache.release(name)
    cache.admit("scattered", Prompt([2] * (blocks * BLOCK_SIZE - 1)))
    cache.commit("scattered")
    return cache


def copies(repeats: int) -> None:
    """A suspend is an offload of all a request's blocks, and a resume is an onboard."""
    for device, least in [("cpu", 0.7), *[("cuda", 0.8)] * torch.cuda.is_available()]:
        for kibibytes in (64, 1024):
            _copies_on(device, kibibytes, least, repeats)


def _copies_on(device: str, kibibytes: int, least: float, repeats: int) -> None:
    total = 2**28
    layout = Layout(1, (kibibytes * 1024 // BLOCK_SIZE,), torch.uint8)
    on_device = torch.ones(total, dtype=torch.uint8, device=device)
    on_host = torch.ones(total, dtype=torch.uint8, pin_memory=device == "cuda")

    def clock() -> float:
        if device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def scattered() -> Callable[[], object]:
        cache = _scattered_request(device, total // (kibibytes * 1024), layout)

        def round_trip() -> None:
            moved = cache.suspend("scattered") and cache.resume("scattered")
            assert moved
            cache.slot_mapping(["scattered"])  # On CUDA, the last batch starts here.

        round_trip()  # A first one pays for pages, streams and the staging buffer.
        return round_trip

    trials: dict[str, Trial[object]] = {
        "scattered": scattered,
        "contiguous": lambda: lambda: on_device.copy_(on_host.copy_(on_device)),
    }
    seconds, _ = interleaved(trials, repeats, clock)
    print(f"\nOffload and onboard of 256 MiB on {device}, in blocks of {kibibytes} KiB")
    rates = show_rates(seconds, 2 * total / 1e9, "GB/s")
    show_ratio("scattered / contiguous", rates["scattered"] / rates["contiguous"], least=least)
