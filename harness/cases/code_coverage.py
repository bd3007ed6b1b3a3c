"""How much of a target's code a run went through."""

from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import NamedTuple


def code_in(module: CodeType) -> Iterator[CodeType]:
    """Yield a module's compiled code, and that of every class and function in it."""
    stack = [module]
    while stack:
        code = stack.pop()
        yield code
        stack += [each for each in code.co_consts if isinstance(each, CodeType)]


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
