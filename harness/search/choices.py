"""Make choices from `choose(n)`, which returns a number below `n`. Zero is simplest.

A seed stands for the order of the calls to `choose`, so a change in that order changes every run.
"""

import random
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
Choose = Callable[[int], int]

_DRAWS_PER_TAIL = 32
_TAIL_FACTOR_MAX = 32
_PICKED_ONE_BY_ONE_MAX = 32
_SEEDS = 2**24


def pick(choose: Choose, options: Sequence[T]) -> T:
    """Return one of the options. The first is the simplest."""
    return options[choose(len(options))] if len(options) > 1 else options[0]


def pick_many(choose: Choose, options: Sequence[T], count: int) -> tuple[T, ...]:
    """Pick `count` times. A long run comes from one choice, as Hypothesis allows only so many."""
    if count <= _PICKED_ONE_BY_ONE_MAX:
        return tuple([pick(choose, options) for _ in range(count)])
    return tuple(random.Random(choose(_SEEDS)).choices(options, k=count))


def sometimes(choose: Choose, one_in: int = 2) -> bool:
    """Return True once in so many times. False is the simpler answer."""
    return choose(one_in) == one_in - 1


def usually(choose: Choose, except_one_in: int) -> bool:
    """Return False once in so many times. False is the simpler answer."""
    return choose(except_one_in) > 0


def tailed(choose: Choose, usual: int, most: int | None = None) -> int:
    """Return a number below `usual`, or now and then one below `most`, of any magnitude."""
    if not sometimes(choose, _DRAWS_PER_TAIL):
        return choose(usual)
    most = most or usual * _TAIL_FACTOR_MAX
    doublings = 1 + choose(max((most // usual).bit_length(), 1))
    return choose(min(usual << doublings, most))


def amount(choose: Choose, usual: int, large: int = 0, most: int | None = None) -> int:
    """Return from 1 to `usual`, with a tail. If there is a `large`, half are near that instead."""
    if large and sometimes(choose):
        return large - choose(large // 2 + 1)
    return 1 + tailed(choose, usual, most)
