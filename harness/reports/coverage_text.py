"""A run's coverage as plain text."""

import os
from collections.abc import Sequence

from kvproof.harness.cases.code_coverage import FileCoverage
from kvproof.harness.cases.wording import counted

_FILES_MAX = 12
_FUNCTIONS_MAX = 8


def coverage_lines(files: Sequence[FileCoverage]) -> list[str]:
    """Return the total, the files with the most left to run, and the largest idle functions."""
    if not files:
        return ["coverage: the measured code has no Python function"]
    root = os.path.commonpath([os.path.dirname(file.path) for file in files])
    reached = sum(file.reached for file in files)
    statements = sum(file.statements for file in files)
    total = (
        f"coverage: {_share(reached, statements)} of the statements inside functions ran,"
        f" {reached:,} of {statements:,}, in {counted(len(files), 'file')} under {root}"
        " (imports ran before measuring began)"
    )
    return [total, *_file_lines(files, root), *_function_lines(files, root)]


def changed_lines(files: Sequence[FileCoverage]) -> list[str]:
    """Return how many changed statements ran, and the line of each that did not."""
    if not files:
        return ["changed: no statement inside a function that the target loaded"]
    reached = sum(file.reached for file in files)
    statements = counted(sum(file.statements for file in files), "changed statement")
    never_ran = [
        f"  never ran: {file.path}:{', '.join(map(str, file.missing))}"
        for file in files
        if file.missing
    ]
    return [f"changed: {reached:,} of {statements} ran", *never_ran]


def _share(reached: int, statements: int) -> str:
    """Round down, so that 100% means all."""
    return f"{100 * reached // statements}%"


def _file_lines(files: Sequence[FileCoverage], root: str) -> list[str]:
    """A large package has many files for other purposes, so those that ran come first."""
    ordered = sorted(files, key=lambda file: (not file.reached, -len(file.missing)))
    lines = [
        f"  {_share(file.reached, file.statements):>4}  {os.path.relpath(file.path, root)},"
        f" {file.reached:,} of {file.statements:,}"
        for file in ordered[:_FILES_MAX]
    ]
    if rest := ordered[_FILES_MAX:]:
        idle = sum(not file.reached for file in rest)
        more = counted(len(rest), "more file")
        lines.append(f"  ... {more}, of which {idle:,} never ran; --json lists them all")
    return lines


def _function_lines(files: Sequence[FileCoverage], root: str) -> list[str]:
    idle = [(function, file.path) for file in files for function in file.never_run]
    if not idle:
        return []
    largest = sorted(idle, key=lambda each: (-each[0].statements, each[1], each[0].line))
    lines = [f"never ran: {counted(len(idle), 'function')}, the largest first"]
    for function, path in largest[:_FUNCTIONS_MAX]:
        place = f"{os.path.relpath(path, root)}:{function.line}"
        lines.append(f"  {function.name} ({place}), {counted(function.statements, 'statement')}")
    return lines
