"""Show a run as it goes: its header, a progress bar on a terminal, and each finding."""

import platform
import sys
from collections.abc import Mapping
from importlib.metadata import version
from typing import TextIO

from tqdm import tqdm

from kvproof.harness.cases.case import Breach
from kvproof.harness.cases.results import Finding, Observer
from kvproof.harness.cases.wording import printable
from kvproof.harness.reports.text import finding_text


def header(what: str, versions: Mapping[str, str]) -> str:
    """Return a run's first line: what it does, and the version of all that takes part."""
    every = {"kvproof": version("kvproof"), "Python": platform.python_version(), **versions}
    listed = ", ".join(f"{name} {number}" for name, number in every.items())
    return printable(f"{what} ({listed})")


class Terminal(Observer):
    """Prints findings to a stream, and draws a bar on standard error if that is a terminal."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        layout = "{percentage:3.0f}%|{bar}| {elapsed} {desc}"
        self._bar = tqdm(total=1.0, file=sys.stderr, disable=None, leave=False, bar_format=layout)

    def progress(self, ops: int, fraction: float | None) -> None:
        """Move the bar. It stays empty if the share of the work that is done is unknown."""
        self._bar.n = min(fraction or 0.0, 1.0)
        self._bar.set_description_str(f"{ops:,} ops")

    def shrinking(self, breach: Breach) -> None:
        """Say why the bar has stopped moving."""
        self._bar.set_description_str(f"shrinking a failure of {breach.property}")

    def found(self, finding: Finding) -> None:
        """Print the finding at once, so that a run that is killed has still shown it."""
        self._bar.clear()
        print(f"\n{finding_text(finding)}", file=self._stream, flush=True)

    def close(self) -> None:
        """Erase the bar."""
        self._bar.close()


tqdm.monitor_interval = 0  # Its thread would be alive when a worker forks.
