"""A baseline lists known findings, so that CI fails only on new ones."""

import datetime
import difflib
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from kvproof.harness.cases.case import Outcome
from kvproof.harness.cases.results import Known
from kvproof.harness.cases.violation import PROPERTIES
from kvproof.harness.files.reading import check_format, convert, read_toml
from kvproof.reference.target import UsageError

FORMAT = 1
Text = Annotated[str, Meta(pattern=r"\S")]


def _without_location(target: str) -> str:
    """Make `tests/mine.py:target`, `./mine.py:target` and `tests.mine:target` one name."""
    place, colon, attribute = target.rpartition(":")
    module = re.split(r"[./]", place.removesuffix(".py"))[-1]
    return module + colon + attribute


class Entry(Struct, frozen=True):
    """One `[[known]]` table of the file."""

    target: Text  # A name, or a pattern such as "sglang*".
    property: Text
    signature: Text
    reason: Text
    expires: datetime.date | None = None  # The last day on which it applies.
    options: dict[str, bool | int | str] = {}  # It applies only to cases that have these.

    def covers(self, target: str, outcome: Outcome) -> bool:
        """Say whether this entry accepts the outcome's breach on that target, today."""
        breach = outcome.breach
        if breach is None or self.has_expired():
            return False
        # A signature that was pasted may have gained spaces or line breaks.
        is_same_signature = breach.signature.split() == self.signature.split()
        has_options = self.options.items() <= outcome.case.config.options.items()
        return (
            breach.property == self.property
            and is_same_signature
            and has_options
            and self._names(target)
        )

    def has_expired(self) -> bool:
        """Say whether its last day has passed, by the local date."""
        return self.expires is not None and self.expires < datetime.date.today()

    def _names(self, target: str) -> bool:
        is_same_name = _without_location(self.target) == _without_location(target)
        return is_same_name or fnmatchcase(target, self.target)


class _File(Struct):
    known: tuple[Entry, ...] = ()


@dataclass(frozen=True)
class Baseline:
    """The findings that do not fail a run. With no entries, every finding does."""

    entries: tuple[Entry, ...] = ()

    def known(self, target: str, outcome: Outcome) -> Known | None:
        """Return why the outcome's breach is accepted, if it is."""
        for entry in self.entries:
            if entry.covers(target, outcome):
                return Known(entry.property, entry.signature, entry.reason)
        return None


def read_baseline(path: Path | None) -> Baseline:
    """Read and check a baseline file. With no path, the baseline is empty."""
    if path is None:
        return Baseline()
    value = read_toml(path)
    check_format({"format": FORMAT, **value}, FORMAT, path)
    _refuse_near_misses(value, ("format", "known"), f"{path}")
    entries = convert(value, _File, path).known
    for index, entry in enumerate(entries):
        place = f"{path}: at known[{index}]"
        _refuse_near_misses(value["known"][index], Entry.__struct_fields__, place)
        if entry.property not in PROPERTIES:
            raise UsageError(
                f"{place}: there is no property {entry.property!r};"
                f" choose from {', '.join(PROPERTIES)}"
            )
    return Baseline(entries)


def _refuse_near_misses(table: dict[str, object], names: tuple[str, ...], place: str) -> None:
    """Extra keys are free to use, but a mistyped `expires` would never expire."""
    absent = [name for name in names if name not in table]
    for key in table.keys() - set(names):
        if close := difflib.get_close_matches(key.lower(), absent, n=1, cutoff=0.7):
            raise UsageError(f"{place}: unknown key {key!r}; did you mean {close[0]!r}?")
