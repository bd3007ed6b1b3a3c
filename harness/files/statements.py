"""Find the statements inside a Python file's functions, and those that a change touches."""

import ast
import warnings
from bisect import bisect_right
from collections.abc import Iterator
from types import CodeType

from kvproof.harness.cases.code_coverage import code_in
from kvproof.harness.files.git_diff import FileDiff

Definition = ast.FunctionDef | ast.AsyncFunctionDef


def functions_in(tree: ast.Module) -> Iterator[tuple[str, Definition]]:
    """Yield each function and method by name. One inside a function is a part of that."""
    stack: list[tuple[str, ast.AST]] = [("", tree)]
    while stack:
        prefix, node = stack.pop()
        if isinstance(node, Definition):
            yield prefix + node.name, node
            continue
        if isinstance(node, ast.ClassDef):
            prefix += f"{node.name}."
        stack += [(prefix, child) for child in ast.iter_child_nodes(node)]


def changed_statements(diff: FileDiff) -> list[range]:
    """Return the lines of each statement that has changed, or that stands beside a removal.

    It raises `SyntaxError` or `ValueError` if the file is not Python that can run here.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tree = ast.parse(diff.content)
        lines_with_code = _lines_with_code(compile(tree, diff.path, "exec", dont_inherit=True))
    touched = diff.lines | _beside_gaps(diff)
    # A body on the line of its `def` has no probe, on some Pythons.
    statements = {
        _own_lines(node)
        for _, function in functions_in(tree)
        for node in ast.walk(function)
        if isinstance(node, ast.stmt | ast.ExceptHandler) and node.lineno > function.lineno
    }
    can_run = [lines for lines in statements if not lines_with_code.isdisjoint(lines)]
    changed = [lines for lines in can_run if not touched.isdisjoint(lines)]
    return sorted(changed, key=lambda lines: lines.start)


def _own_lines(statement: ast.stmt | ast.ExceptHandler) -> range:
    """Return all of a simple statement, or the head of one that has a body."""
    first, last = statement.lineno, statement.end_lineno or statement.lineno
    if isinstance(statement, ast.Match):
        last = statement.subject.end_lineno or first
    elif body := getattr(statement, "body", None):
        last = max(body[0].lineno - 1, first)
    return range(first, last + 1)


def _lines_with_code(module: CodeType) -> set[int]:
    """A docstring or a `global` has none, and so could never be seen to run."""
    return {line for code in code_in(module) for _, _, line in code.co_lines() if line}


def _beside_gaps(diff: FileDiff) -> set[int]:
    numbered = enumerate(diff.content.splitlines(), 1)
    written = [number for number, line in numbered if line.strip()[:1] not in (b"", b"#")]
    beside: set[int] = set()
    for gap in diff.gaps:
        after = bisect_right(written, gap)
        beside.update(written[max(after - 1, 0) : after + 1])
    return beside
