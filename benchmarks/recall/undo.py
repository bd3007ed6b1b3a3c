"""Edit an engine's modules as they are imported, and note how far a run gets with the bug."""

import ast
import mmap
import re
import sys
from collections.abc import Sequence
from enum import IntEnum
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import TypeVar

from benchmarks.recall.entries import Edit

T = TypeVar("T")


class Reach(IntEnum):
    NEVER_REACHED = 0
    NEVER_TRIGGERED = 1
    TRIGGERED = 2


_reach = mmap.mmap(-1, 1)  # Forked searchers share it.


def wrong(value: T, *, instead_of: object) -> T:
    """Every edit calls this with what the bug gives and what the fix would. Return the former."""
    reach = Reach.NEVER_TRIGGERED if value == instead_of else Reach.TRIGGERED
    _reach[0] = max(_reach[0], reach)
    return value


def take_reach() -> Reach:
    """Return the furthest that any edit has got since the last call."""
    reach, _reach[0] = Reach(_reach[0]), Reach.NEVER_REACHED
    return reach


def undo(edits: Sequence[Edit]) -> None:
    """Call this before the engine is imported."""
    if early := [edit.module for edit in edits if edit.module in sys.modules]:
        raise RuntimeError(f"{early[0]} is already imported")
    sys.meta_path.insert(0, _Finder(edits))


def edited(source: str, edit: Edit) -> str:
    """Return a module's source after one edit, or raise `LookupError` if that does not fit."""
    lines = source.splitlines(keepends=True)
    start, end = _lines_of(edit.function, ast.parse(source))
    body = "".join(lines[start:end])
    pattern = r"\s+".join(map(re.escape, edit.find.split()))
    body, count = re.subn(pattern, lambda found: edit.put.replace("{found}", found[0]), body)
    if count != 1:
        raise LookupError(f"{edit.module}: {edit.function} has {edit.find!r} {count} times")
    return "".join([*lines[:start], body, *lines[end:]])


def _lines_of(function: str, module: ast.Module) -> tuple[int, int | None]:
    node: ast.AST = module
    for name in function.split("."):
        named = [each for each in ast.iter_child_nodes(node) if getattr(each, "name", "") == name]
        if not named:
            raise LookupError(f"there is no {function}")
        node = named[-1]
    assert isinstance(node, ast.stmt)
    return node.lineno - 1, node.end_lineno


class _Finder:
    def __init__(self, edits: Sequence[Edit]) -> None:
        self._edits = edits

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        edits = [edit for edit in self._edits if edit.module == name]
        spec = PathFinder.find_spec(name, path) if edits else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin, edits)
        return spec


class _Loader(SourceFileLoader):
    """Neither reads nor writes cached bytecode, so the installed engine stays as it is."""

    def __init__(self, name: str, path: str, edits: Sequence[Edit]) -> None:
        super().__init__(name, path)
        self._edits = edits

    def get_source(self, fullname: str) -> str:
        source = super().get_source(fullname) or ""
        for edit in self._edits:
            source = edited(source, edit)
        return source

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_source(fullname), self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["wrong"] = wrong
        super().exec_module(module)
