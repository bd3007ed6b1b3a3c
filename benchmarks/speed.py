"""The implementation beside vLLM and SGLang: `python -m benchmarks.speed TRACE`."""

import argparse
import ctypes
import gc
import multiprocessing
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import psutil
import torch

from benchmarks import scaling
from benchmarks.sides import load_sides
from benchmarks.timing import hardware, interleaved, show_rates, show_ratio
from benchmarks.workloads import BLOCK_SIZE, branching_prompts, random_prompts
from kvproof import Config, Group
from kvproof.harness.files.trace_file import TraceReader

Sides = Mapping[str, Callable[[Config], Any]]
_REQUESTS = 2000


def prefill(
    title: str,
    sides: Sides,
    config: Config,
    prompts: Sequence[Any],
    repeats: int,
    as_lists: bool = False,
) -> dict[str, float]:
    """Return each engine's best requests a second, as kvproof's ratio to it."""
    lists = [tokens.tolist() for tokens in prompts] if as_lists else []

    def trial(factory: Callable[[Config], Any]) -> Callable[[], int]:
        side = factory(config)
        return partial(side.prefill, lists or [side.as_array(tokens) for tokens in prompts])

    seconds, hits = interleaved(
        {name: partial(trial, factory) for name, factory in sides.items()}, repeats
    )
    print(
        f"\n{title}\n  hit tokens: {', '.join(f'{name} {count:,}' for name, count in hits.items())}"
    )
    if hits["kvproof"] < 0.9999 * max(hits.values()) or not min(hits.values()):
        sys.exit("the hit counts disagree, so the times would not be comparable")
    rates = show_rates(seconds, len(prompts), "requests/s")
    engines = dict.fromkeys(name.split()[0] for name in rates)
    return {
        e: rates["kvproof"] / max(r for name, r in rates.items() if name.startswith(e))
        for e in engines
    }


def decode(sides: Sides, repeats: int) -> None:
    prompts, steps = random_prompts(256, 256, 1024), 256

    def trial(name: str) -> Callable[[], int]:
        step = sides[name](Config(BLOCK_SIZE, 2**16)).decoder(prompts)
        return lambda: len(torch.cat([step(token) for token in range(steps)]).unique())

    seconds, slots = interleaved(
        {name: partial(trial, name) for name in ("kvproof", "vLLM")}, repeats
    )
    if set(slots.values()) != {steps * len(prompts)}:
        sys.exit(f"some side gave two tokens one slot: {slots}")
    print("\nDecode, 256 live requests, with the slot mapping")
    rates = show_rates(seconds, steps, "steps/s")
    show_ratio("kvproof / vLLM", rates["kvproof"] / rates["vLLM"], least=5)


def _resident_bytes() -> int:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return int(psutil.Process().memory_info().rss)


def memory(sides: Sides, prompts: Sequence[Any]) -> None:
    """Resident memory sees Rust's and torch's allocations too. Each side has its own process."""
    context = multiprocessing.get_context("fork")
    answers = context.SimpleQueue()

    def measure(factory: Callable[[Config], Any]) -> None:
        warm = factory(Config(BLOCK_SIZE, 2**13))
        warm.prefill([warm.as_array(tokens) for tokens in prompts[:20]])
        before = _resident_bytes()
        side = factory(Config(BLOCK_SIZE, 2**22 // BLOCK_SIZE))
        for tokens in prompts:
            side.prefill([side.as_array(tokens)])
        answers.put(_resident_bytes() - before)

    print("\nBookkeeping memory, 4M tokens cached")
    sizes = {}
    for name, factory in sides.items():
        process = context.Process(target=measure, args=(factory,))
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(f"measuring {name} failed")
        sizes[name] = answers.get()
        print(f"  {name:16} {sizes[name] / 2**20:12,.1f} MiB")
    show_ratio("kvproof / the smallest peer", sizes.pop("kvproof") / min(sizes.values()), most=1)


def on_the_trace(sides: Sides, prompts: Sequence[Any], repeats: int) -> None:
    for as_lists, targets in (
        (False, {"SGLang": 12, "vLLM": 75}),
        (True, {"SGLang": 4, "vLLM": 15}),
    ):
        for tokens in (2**20, 2**22):
            title = f"Trace, {tokens:,} tokens, {'lists' if as_lists else 'arrays'}"
            ratios = prefill(
                title, sides, Config(BLOCK_SIZE, tokens // BLOCK_SIZE), prompts, repeats, as_lists
            )
            for engine, least in targets.items():
                show_ratio(f"kvproof / {engine}", ratios[engine], least=least)


def short(sides: Sides, repeats: int) -> None:
    title = "Short prompts that branch often"
    ratios = prefill(title, sides, Config(BLOCK_SIZE, 2**14), branching_prompts(5000), repeats)
    show_ratio("kvproof / the faster peer", min(ratios["vLLM"], ratios["SGLang"]), least=3)


def hybrid(sides: Sides, prompts: Sequence[Any], repeats: int) -> None:
    config = Config(
        BLOCK_SIZE,
        2**22 // BLOCK_SIZE,
        (Group(), Group("window", 4096)),
        options={"retention": "all"},
    )
    pair = {name: sides[name] for name in ("kvproof", "vLLM")}
    ratios = prefill("Trace, a full group and a window of 4,096", pair, config, prompts, repeats)
    show_ratio("kvproof / vLLM", ratios["vLLM"], least=10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=argparse.FileType("rb"))
    # The first round pays for fresh pages, so with three, one more slow round decides the median.
    parser.add_argument("--repeats", type=int, default=5)
    # Memory comes first. Later, a side would fill what other parts have freed, and seem smaller.
    parts = ("memory", "trace", "decode", "short", "hybrid", "scaling", "copies")
    parser.add_argument("--only", choices=parts, action="append")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    sides, versions = load_sides()
    print(f"{hardware()}, torch {torch.__version__}, numpy {np.__version__}, {versions}")
    prompts = [
        request.tokens
        for request in islice(TraceReader(arguments.trace, arguments.trace.name), _REQUESTS)
    ]
    repeats = arguments.repeats
    runs: dict[str, Callable[[], None]] = {
        "trace": partial(on_the_trace, sides, prompts, repeats),
        "decode": partial(decode, sides, 2 * repeats),
        "short": partial(short, sides, repeats),
        "hybrid": partial(hybrid, sides, prompts, repeats),
        "memory": partial(memory, sides, prompts),
        "scaling": partial(scaling.tenfold, 2 * repeats),
        "copies": partial(scaling.copies, 2 * repeats),
    }
    for part in arguments.only or parts:
        runs[part]()


if __name__ == "__main__":
    main()
