"""Make a target's fault points fail, and damage its disk."""

import os
from collections import Counter
from collections.abc import Iterable

from kvproof.harness.cases.ops import Fault
from kvproof.reference.vocabulary import InjectedFault


class Failpoints:
    """What a target calls at each fault point.

    The target holds it, so it refers to nothing of the harness, which `bounded` would count.
    """

    def __init__(self) -> None:
        self.fired: Counter[str] = Counter()
        self.count = 0
        self.paused = False
        self.armed: dict[str, tuple[int, bool]] = {}  # Passings left, and whether it then lasts.

    def arm(self, fault: Fault) -> None:
        """Make a point fail, in place of any earlier order for that point."""
        self.armed[fault.point] = (fault.after, fault.lasting)

    def __call__(self, point: str) -> None:
        """Raise `InjectedFault` if this point's turn has come."""
        if point not in self.armed or self.paused:
            return
        passings_left, is_lasting = self.armed[point]
        if passings_left > 0:
            self.armed[point] = (passings_left - 1, is_lasting)
            return
        if not is_lasting:
            del self.armed[point]
        self.count += 1
        self.fired[point] += 1
        raise InjectedFault(f"injected at {point}")


def damage(descriptors: Iterable[int], how: str) -> bool:
    """Cut each file in half or change its every byte. Return whether there was anything there."""
    sizes = {descriptor: os.fstat(descriptor).st_size for descriptor in descriptors}
    for descriptor, size in sizes.items():
        if how == "truncate":
            os.ftruncate(descriptor, size // 2)
        else:
            changed = bytes((byte + 1) % 256 for byte in os.pread(descriptor, size, 0))
            os.pwrite(descriptor, changed, 0)
    return any(sizes.values())
