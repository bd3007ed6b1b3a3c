"""How much of a target's code a run went through."""

from dataclasses import dataclass
from typing import NamedTuple


class Function(NamedTuple):
    """A function or a method, with its size."""

    name: str  # As in `BlockPool.evict`.
    line: int
    statements: int


@dataclass(frozen=True)
class FileCoverage:
    """One source file. Only statements inside functions count, since imports are not measured."""

    path: str
    reached: int
    missing: list[int]  # The first line of each statement that did not run.
    never_run: list[Function]

    @property
    def statements(self) -> int:
        """The number of all that count."""
        return self.reached + len(self.missing)
