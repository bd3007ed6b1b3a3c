"""Keep the copies that the bookkeeping orders, for an engine that moves its own tensors."""

from collections.abc import Sequence

from kvproof.implementation.arithmetic import stretches
from kvproof.implementation.errors import MisuseError
from kvproof.reference.vocabulary import Config, Copy, Tier

_UNASKED_COPIES_PER_BLOCK = 16


class CopyLog:
    """A caller who asks before each step first asks while the log is short.

    So one that grows long without a question is of no use, and is given up.
    """

    def __init__(self, config: Config) -> None:
        self._slots_per_block = [
            1 if group.kind == "state" else config.block_size for group in config.groups
        ]
        blocks = sum(config.capacities) + len(config.groups) * (
            config.host_blocks + config.disk_blocks
        )
        self._unasked_max = _UNASKED_COPIES_PER_BLOCK * blocks
        self._was_asked = False
        self._copies: list[Copy] | None = []  # None once it has been given up.

    def copy(
        self, group: int, source: Tier, sources: Sequence[int], target: Tier, targets: Sequence[int]
    ) -> None:
        """Note one `Copy` for each stretch of blocks that is consecutive on both sides."""
        if self._copies is None:
            return
        size = self._slots_per_block[group]
        for read, write, count in stretches(sources, targets):
            self._copies.append(
                Copy(read * size, write * size, count * size, group, source, target)
            )
        if not self._was_asked and len(self._copies) > self._unasked_max:
            self._copies = None

    def take(self) -> list[Copy]:
        """Return the copies since the last call, or raise `MisuseError` if some are lost."""
        if self._copies is None:
            raise MisuseError(
                "take_copies was first called so late that copies have been dropped;"
                " clear the cache, and then call it before every step"
            )
        self._was_asked = True
        copies, self._copies = self._copies, []
        return copies

    def clear(self) -> None:
        """Start again. Nothing in an empty cache depends on a copy."""
        self._copies = []
