"""Remember what each slot went through, so that a wrong read can name its cause."""

from kvproof.harness.properties.lineage import STEP, Lineage, Write
from kvproof.harness.properties.requests import Reader

_REUSED = "a reused slot"


class SlotHistory:
    """A log of writes. It is only searched after a violation, so keeping it costs little."""

    def __init__(self, *, is_one_pool: bool) -> None:
        self._is_one_pool = is_one_pool
        self._writes: list[Write] = []
        self.lineage = Lineage(is_one_pool=is_one_pool)
        self._given: dict[str, tuple[str, int]] = {}  # How each request got its first positions.

    def start(self, reader: Reader) -> None:
        """Note the hit of a request, unless it has started already."""
        self._given.setdefault(reader.name, (_REUSED, reader.start))

    def restart(self, request: str) -> None:
        """Note that a request is about to get new slots."""
        self._given.pop(request, None)

    def fork(self, child: Reader) -> None:
        """Note that a request has all its positions from another."""
        self._given[child.name] = ("a slot from a fork", child.end)

    def write(self, reader: Reader, what: str = STEP) -> None:
        """Log what a step or a load puts into a request's slots."""
        span = slice(reader.start, reader.end)
        prefixes = reader.prefixes[span]
        for group, slots in enumerate(reader.slots):
            write = Write(what, reader.name, group, slots[span], prefixes)
            self._writes.append(write)
            self.lineage.log.append(write)

    def author_of(self, fingerprint: int, found_in: int | None = None) -> str | None:
        """Return the request that last wrote this value into that slot, or else anywhere."""
        author = None
        for write in reversed(self._writes):
            for slot, prefix in zip(write.slots, write.prefixes, strict=True):
                if slot >= 0 and prefix + write.group == fingerprint:
                    if found_in in (slot, None):
                        return write.author
                    author = author or write.author
        return author

    def origin(self, reader: Reader, group: int, position: int) -> str:
        """Say how a request came by its slot for a position."""
        how, end = self._given.get(reader.name, (_REUSED, 0))
        if position < end:
            return how
        # A commit may have swapped the slot that it wrote for one that holds an equal block.
        slot = reader.slots[group][position]
        own_writes = (w for w in self._writes if w.author == reader.name and w.group == group)
        return "a slot of its own" if any(slot in w.slots for w in own_writes) else _REUSED

    def values_written(self, group: int, slot: int) -> list[int]:
        """Return what steps and loads have put into a slot, oldest first. Copies are not seen."""
        values = []
        for write in self._writes:
            if (self._is_one_pool or write.group == group) and slot in write.slots:
                values.append(write.prefixes[write.slots.index(slot)] + write.group)
        return values
