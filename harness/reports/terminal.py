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
    every = {"kvproof": version("kvproof"), "Python": platform.python_version(), **versions}
    return printable(f"{what} ({', '.join(f'{name} {number}' for name, number in every.items())})")


class Terminal(Observer):
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        layout = "{percentage:3.0f}%|{bar}| {elapsed} {desc}"
        self._bar = tqdm(total=1.0, file=sys.stderr, disable=None, leave=False, bar_format=layout)

    def progress(self, ops: int, fraction: float | None) -> None:
        self._bar.n = min(fraction or 0.0, 1.0)
        self._bar.set_description_str(f"{ops:,} ops")

    def shrinking(self, breach: Breach) -> None:
        self._bar.set_description_str(f"shrinking a failure of {breach.property}")

    def found(self, finding: Finding) -> None:
        self._bar.clear()
        print(f"\n{finding_text(finding)}", file=self._stream, flush=True)

    def close(self) -> None:
        self._bar.close()


tqdm.monitor_interval = 0  # Its thread would be alive when a worker forks.
