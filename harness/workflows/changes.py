"""What `--changed` adds to a search: the lines to favour, and then those that never ran."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from kvproof.harness.cases.code_coverage import FileCoverage
from kvproof.harness.cases.results import Result
from kvproof.harness.cases.wording import counted
from kvproof.harness.files.git_diff import FileDiff, diff_since
from kvproof.harness.files.statements import changed_statements

_PATHS_NAMED_MAX = 8


class Changes:
    """A file that the target loads is matched by its name and contents, so a copy counts too."""

    def __init__(self, revision: str, folder: Path) -> None:
        diffs, self._not_python = diff_since(revision, folder)
        self._diffs_by_name: defaultdict[str, list[FileDiff]] = defaultdict(list)
        self._statements: dict[str, list[range]] = {}  # By the path in the repository.
        self._lines: dict[str, frozenset[int]] = {}  # By the real path of a loaded file.
        for diff in diffs:
            try:
                statements = changed_statements(diff)
            except (SyntaxError, ValueError):
                self._not_python.append(diff.path)
                continue
            if statements:
                self._statements[diff.path] = statements
                self._diffs_by_name[Path(diff.path).name].append(diff)

    def lines_in(self, file: str) -> frozenset[int]:
        """Return the lines of the changed statements in a file that the target has loaded."""
        if file not in self._lines:
            statements = self._statements.get(self._path_of(file), [])
            self._lines[file] = frozenset(line for lines in statements for line in lines)
        return self._lines[file]

    def finish(self, result: Result, lines_run: Mapping[str, set[int]]) -> None:
        """Add the changed statements to the result. `lines_run` has each loaded file with any."""
        ran: defaultdict[str, set[int]] = defaultdict(set)
        for file, lines in lines_run.items():
            ran[self._path_of(file)] |= lines
        result.changed = []
        for path in sorted(self._statements.keys() & ran.keys()):
            statements = self._statements[path]
            missing = [lines.start for lines in statements if ran[path].isdisjoint(lines)]
            result.changed.append(FileCoverage(path, len(statements) - len(missing), missing, []))
        unseen = {
            "that the target did not load, or loaded from a copy that differs": sorted(
                self._statements.keys() - ran.keys()
            ),
            "with no Python to probe": sorted(self._not_python),
        }
        for why, paths in unseen.items():
            if paths:
                files = counted(len(paths), "changed file")
                result.notices.append(f"--changed leaves out {files} {why}: {_first_of(paths)}")

    def _path_of(self, file: str) -> str:
        """Return the path in the repository of the changed file that this one is, or nothing."""
        loaded = Path(file)
        namesakes = self._diffs_by_name.get(loaded.name, [])
        content = loaded.read_bytes() if namesakes and loaded.is_file() else None
        return next((diff.path for diff in namesakes if diff.content == content), "")


def _first_of(paths: list[str]) -> str:
    more = ["..."] if len(paths) > _PATHS_NAMED_MAX else []
    return ", ".join(paths[:_PATHS_NAMED_MAX] + more)
