"""Seeded synthetic prompts."""

import numpy as np
from numpy.typing import NDArray

BLOCK_SIZE = 16
Tokens = NDArray[np.uint32]


def random_prompts(count: int, shortest: int, longest: int, seed: int = 0) -> list[Tokens]:
    random = np.random.default_rng(seed)
    lengths = random.integers(shortest, longest + 1, count)
    return [random.integers(0, 2**17, length, dtype=np.uint32) for length in lengths]


def branching_prompts(count: int) -> list[Tokens]:
    """Prompts of 64 to 512 tokens. Each leaves one of the 200 before it at a random position."""
    random = np.random.default_rng(1)
    prompts = random_prompts(count, 64, 512)
    for index, prompt in enumerate(prompts[1:], 1):
        earlier = prompts[random.integers(max(index - 200, 0), index)]
        shared = random.integers(min(len(prompt), len(earlier)))
        prompt[:shared] = earlier[:shared]
    return prompts
