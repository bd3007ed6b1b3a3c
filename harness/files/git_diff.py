"""Ask git which lines of the work tree differ from a revision."""

import os
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from kvproof.reference.target import UsageError

_HUNK = re.compile(rb"^@@ -\S+ \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
# The user's own settings must not change what is parsed.
_PLAIN_DIFF = (
    "diff",
    "--unified=0",
    "--inter-hunk-context=0",
    "--find-renames",
    "--text",
    "--no-color",
    "--no-ext-diff",
    "--no-textconv",
)


@dataclass
class FileDiff:
    """One Python file, as it is now."""

    path: str  # From the top of the repository.
    content: bytes
    lines: set[int] = field(default_factory=set)  # Those that are new or changed.
    gaps: set[int] = field(default_factory=set)  # After each of these, lines were only removed.


def diff_since(revision: str, folder: Path) -> tuple[list[FileDiff], list[str]]:
    """Return the changed Python files of the folder's repository, and the paths of the others.

    Untracked files are left out: `pip install .` leaves a copy of the whole project in `build`.
    """
    git = _Git(revision, folder)
    commit = git.ask("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    commit_name = commit.decode().strip()
    diffs, others = [], []
    for path, old_path in git.changed_paths(commit_name).items():
        if content := git.python_source(path):
            hunks = git.ask(*_PLAIN_DIFF, commit_name, "--", old_path, path)
            diffs.append(_parsed(FileDiff(path, content), hunks))
        elif not path.endswith(".py"):
            others.append(path)
    return diffs, others


def _parsed(diff: FileDiff, hunks: bytes) -> FileDiff:
    for start, count in _HUNK.findall(hunks):
        first, length = int(start), int(count or 1)
        diff.lines.update(range(first, first + length))
        if length == 0:
            diff.gaps.add(first)
    return diff


def _names(listing: bytes) -> list[str]:
    return [os.fsdecode(name) for name in listing.split(b"\0") if name]


class _Git:
    def __init__(self, revision: str, folder: Path) -> None:
        self._flag = f"--changed {revision}"
        self._top = folder
        self._top = Path(os.fsdecode(self.ask("rev-parse", "--show-toplevel").removesuffix(b"\n")))

    def ask(self, *arguments: str) -> bytes:
        command = ["git", "--literal-pathspecs", *arguments]
        try:
            done = subprocess.run(command, cwd=self._top, capture_output=True)
        except OSError as error:
            raise UsageError(f"{self._flag}: git cannot be run: {error.strerror}") from None
        if done.returncode and "--verify" in arguments:
            raise UsageError(
                f"{self._flag}: {self._top} has no such commit; a shallow clone must fetch it first"
            )
        if done.returncode:
            raise UsageError(f"{self._flag}: git says: {os.fsdecode(done.stderr).strip()}")
        return done.stdout

    def changed_paths(self, commit: str) -> dict[str, str]:
        """Map each file that still exists to its path in the commit."""
        listing = self.ask("diff", "--find-renames", "--name-status", "-z", commit, "--")
        words, paths = iter(_names(listing)), {}
        for status in words:
            old_path = next(words)
            path = next(words) if status.startswith("R") else old_path
            if status != "D":
                paths[path] = old_path
        return paths

    def python_source(self, path: str) -> bytes | None:
        file = self._top / path
        try:
            return file.read_bytes() if file.suffix == ".py" and file.is_file() else None
        except OSError as error:
            raise UsageError(f"{file}: cannot be read: {error.strerror}") from None
