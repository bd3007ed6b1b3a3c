"""Memory shared with a child process, where each op is recorded before it is called."""

import mmap
import pickle

from kvproof.harness.cases.case import Case, Contract
from kvproof.harness.cases.ops import Op
from kvproof.reference.vocabulary import Config

_BYTES = 256 << 20  # Only the pages that are touched cost anything.
_PULSE, _END, _FINISHING, _HEADER_BYTES = 0, 1, 2, 24


class Journal:
    """It outlives the child, so a crash cannot lose the case that caused it."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _BYTES)
        self._header = memoryview(self._memory)[:_HEADER_BYTES].cast("q")

    @property
    def pulses(self) -> int:
        return self._header[_PULSE]

    def pulse(self) -> None:
        self._header[_PULSE] += 1

    def begin(self, contract: Contract, config: Config) -> None:
        self._memory.seek(_HEADER_BYTES)
        self._header[_FINISHING] = False
        self.record((contract, config))

    def record(self, entry: Op | tuple[Contract, Config]) -> None:
        self._memory.write(pickle.dumps(entry))
        self._header[_END] = self._memory.tell()
        self._header[_PULSE] += 1

    def finishing(self) -> None:
        self._header[_FINISHING] = True

    def read(self) -> tuple[Case, int | None] | None:
        """Return the case so far and the index of the op under way, if a case was begun."""
        self._memory.seek(_HEADER_BYTES)
        entries = []
        while self._memory.tell() < self._header[_END]:
            entries.append(pickle.load(self._memory))
        if not entries:
            return None
        (contract, config), *ops = entries
        in_op = ops and not self._header[_FINISHING]
        return Case(contract, config, tuple(ops)), len(ops) - 1 if in_op else None
