"""Measure the coverage of one run: choose the code, record it, and add the counts to the result."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from kvproof.harness.cases.results import Result, Subject
from kvproof.harness.execution import sources
from kvproof.harness.files.coverage_data import analysed, write_data_file
from kvproof.harness.isolation.recorder import Recorder
from kvproof.reference.target import Target, UsageError


class Measurement:
    """Give its `recorder` to the run. `chosen` modules or paths replace the targets' own code."""

    def __init__(self, targets: Iterable[tuple[Target, Subject]], chosen: Sequence[str]) -> None:
        places = [place for name in chosen for place in _chosen_places(name)]
        self._code = sources.CodeUnderTest(() if chosen else targets, places)
        self.recorder = Recorder(self._code.includes)

    def finish(self, result: Result) -> None:
        """Add the coverage to the result, with notices of what it lacks. Write the data file."""
        lines = {file: set[int]() for file in self._code.files} | self.recorder.lines()
        self.recorder.close()
        analyses = list(analysed(lines))
        unparsed = [each for each in analyses if isinstance(each, str)]
        result.coverage = [each for each in analyses if not isinstance(each, str)]
        lines = {file: ran for file, ran in lines.items() if file not in unparsed}
        left_out = {
            "native code is unseen by coverage": self._native_code(lines),
            "coverage leaves out what is not installed": self._code.not_found,
            "coverage leaves out what cannot be parsed": unparsed,
        }
        result.notices += [f"{why}: {', '.join(what)}" for why, what in left_out.items() if what]
        try:
            write_data_file(lines)
        except UsageError as error:  # The verdict matters more than this file.
            result.notices.append(str(error))

    def _native_code(self, files: Iterable[str]) -> list[str]:
        found = {file for place in self._code.places for file in sources.extensions(place)}
        names = sorted(f"{file.parent.name}/{file.name}" for file in found)
        return names + sources.native_imports(files) if self._code.follows_calls else names


def _chosen_places(name: str) -> list[Path]:
    places = [Path(name).resolve()] if name and Path(name).exists() else sources.places_of(name)
    if not places:
        raise UsageError(f"--coverage-source {name}: no such file, folder, module or package")
    return places
