"""Give the lines that ran to coverage.py: for its data file, and to count statements."""

import ast
import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from pathlib import Path

from coverage import Coverage, CoverageData, CoverageException

from kvproof.harness.cases.code_coverage import FileCoverage, Function
from kvproof.harness.files.statements import Definition, functions_in
from kvproof.reference.target import UsageError

Lines = Mapping[str, set[int]]
"""The lines that ran, by the real path of their file. A file that never ran has none."""


def write_data_file(lines: Lines) -> None:
    """Replace the file that `coverage report` would read here, or raise `UsageError`."""
    try:
        configured = Coverage()
        path = Path(str(configured.get_option("run:data_file")))
        if configured.get_option("run:relative_files"):
            lines = {_relative(file): ran for file, ran in lines.items()}
        path.parent.mkdir(parents=True, exist_ok=True)
        data = CoverageData(str(path))
        data.erase()
        data.add_lines(lines)
    except (CoverageException, OSError) as error:
        raise UsageError(f"coverage.py's data file cannot be written: {error}") from None


def _relative(path: str) -> str:
    return path.removeprefix(os.getcwd() + os.sep)


def analysed(lines: Lines) -> Iterator[FileCoverage | str]:
    """Yield each file that has a function, or just its path if it cannot be parsed."""
    analyser = Coverage(data_file=None, config_file=False)
    # Its data stays in memory, and yet it would make the folder of $COVERAGE_FILE.
    analyser.set_option("run:data_file", "unused")
    analyser.get_data().add_lines(lines)
    for path in sorted(lines):
        try:
            tree = ast.parse(Path(path).read_bytes())
            _, statements, _, missing, _ = analyser.analysis2(path)
        except (CoverageException, OSError, SyntaxError, ValueError):
            yield path
            continue
        file = _inside_functions(path, tree, statements, set(missing))
        if file.statements:
            yield file


def _inside_functions(
    path: str, tree: ast.Module, statements: list[int], missing: set[int]
) -> FileCoverage:
    counted: set[int] = set()
    never_run = []
    for name, definition in functions_in(tree):
        first, last = _extent_of_body(definition)
        own = statements[bisect_left(statements, first) : bisect_right(statements, last)]
        counted.update(own)
        if own and missing.issuperset(own):
            never_run.append(Function(name, definition.lineno, len(own)))
    return FileCoverage(path, len(counted - missing), sorted(counted & missing), never_run)


def _extent_of_body(definition: Definition) -> tuple[int, int]:
    opening = definition.body[0]
    first = min(node.lineno for node in (opening, *getattr(opening, "decorator_list", ())))
    return first, definition.end_lineno or first
