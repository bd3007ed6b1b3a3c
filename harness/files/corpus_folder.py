"""A corpus is a folder of plain case files, which many runs may read and add to at once."""

from collections.abc import Mapping
from pathlib import Path

from kvproof.harness.cases.case import Case
from kvproof.harness.files.case_file import case_paths, file_of_case, read_case
from kvproof.harness.files.case_name import case_name
from kvproof.harness.files.writing import write_atomically
from kvproof.reference.target import UsageError


class CorpusFolder:
    """It reads the folder as it is made, so that a bad file ends a run before the search."""

    def __init__(self, folder: Path, target: str, versions: Mapping[str, str]) -> None:
        if folder.exists() and not folder.is_dir():
            raise UsageError(f"{folder}: --corpus must be a folder")
        self._folder = folder
        self._target = target
        self._versions = versions
        self._paths_seen: set[Path] = set()
        self._untaken = self._read_new()

    def take_new(self) -> list[Case]:
        """Return the cases that this process has neither been given nor saved."""
        cases, self._untaken = self._untaken + self._read_new(), []
        return cases

    def save(self, case: Case) -> None:
        """Add a case, or raise `UsageError`. No file is ever changed or removed."""
        saved = file_of_case(case, self._target, versions=self._versions)
        path = self._folder / case_name(saved.target, "corpus", case)
        self._paths_seen.add(path)
        if not path.is_file():
            write_atomically(path, saved.text())

    def _read_new(self) -> list[Case]:
        paths = case_paths(self._folder, may_be_empty=True) if self._folder.is_dir() else []
        new = [path for path in paths if path not in self._paths_seen]
        self._paths_seen.update(new)
        return [read_case(path).case() for path in new]
