"""Memory shared with a child process, where each op is recorded before it is called."""

import mmap
import pickle

from kvproof.harness.cases.case import Case, Contract
from kvproof.harness.cases.ops import Op
from kvproof.reference.vocabulary import Config

_BYTES = 256 << 20  # Only the pages that are touched cost anything.

# The header is three 64-bit integers, and the pickled entries follow it.
_PULSES, _END_OF_ENTRIES, _PHASE = range(3)
_IN_OPS, _BUILDING, _FINISHING = range(3)
_HEADER_BYTES = 3 * 8


class Journal:
    """It outlives the child, so a crash cannot lose the case that caused it."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _BYTES)
        self._header = memoryview(self._memory)[:_HEADER_BYTES].cast("q")
        # One pickler for a whole case names each class once, which is most of an op's cost.
        self._pickler = pickle.Pickler(self._memory)

    @property
    def pulses(self) -> int:
        """A count that grows for as long as the child is well."""
        return self._header[_PULSES]

    @property
    def is_building(self) -> bool:
        """Whether a case has begun, and has come no further than its constructor."""
        return self._header[_PHASE] == _BUILDING

    def pulse(self) -> None:
        """Show the watchdog that the child is well."""
        self._header[_PULSES] += 1

    def begin(self, contract: Contract, config: Config) -> None:
        """Start a case, in place of the last."""
        self._memory.seek(_HEADER_BYTES)
        self._pickler.clear_memo()
        self.record((contract, config))
        self._header[_PHASE] = _BUILDING

    def record(self, entry: Op | tuple[Contract, Config]) -> None:
        """Add an entry. It counts only once it is whole."""
        self._pickler.dump(entry)
        self._header[_END_OF_ENTRIES] = self._memory.tell()
        self._header[_PHASE] = _IN_OPS
        self._header[_PULSES] += 1

    def finishing(self) -> None:
        """Note that the last op is over, and that the checks which end a case have begun."""
        self._header[_PHASE] = _FINISHING

    def read(self) -> tuple[Case, int | None] | None:
        """Return the case so far and the index of the op under way, if a case was begun."""
        self._memory.seek(_HEADER_BYTES)
        unpickler = pickle.Unpickler(self._memory)
        entries = []
        while self._memory.tell() < self._header[_END_OF_ENTRIES]:
            entries.append(unpickler.load())
        if not entries:
            return None
        (contract, config), *ops = entries
        is_in_op = bool(ops) and self._header[_PHASE] == _IN_OPS
        return Case(contract, config, tuple(ops)), len(ops) - 1 if is_in_op else None
