"""Make a target's fault points fail, and damage its disk."""

import os
from collections import Counter
from collections.abc import Iterable

from kvproof.harness.cases.ops import Fault
from kvproof.reference.vocabulary import InjectedFault


class Failpoints:
    def __init__(self) -> None:
        self.fired: Counter[str] = Counter()
        self.count = 0
        self.paused = False
        self.armed: dict[str, tuple[int, bool]] = {}

    def arm(self, fault: Fault) -> None:
        self.armed[fault.point] = (fault.after, fault.lasting)

    def __call__(self, point: str) -> None:
        if point not in self.armed or self.paused:
            return
        after, lasting = self.armed[point]
        if after:
            self.armed[point] = (after - 1, lasting)
            return
        if not lasting:
            del self.armed[point]
        self.count += 1
        self.fired[point] += 1
        raise InjectedFault(f"injected at {point}")


def damage(descriptors: Iterable[int], how: str) -> bool:
    """Return whether there was anything to damage."""
    sizes = {descriptor: os.fstat(descriptor).st_size for descriptor in descriptors}
    for descriptor, size in sizes.items():
        if how == "truncate":
            os.ftruncate(descriptor, size // 2)
        else:
            os.pwrite(descriptor, bytes((b + 1) % 256 for b in os.pread(descriptor, size, 0)), 0)
    return any(sizes.values())
