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


def _short(target: str) -> str:
    """Make `tests/mine.py:target`, `./mine.py:target` and `tests.mine:target` one name."""
    place, colon, attribute = target.rpartition(":")
    return re.split(r"[./]", place.removesuffix(".py"))[-1] + colon + attribute


class Entry(Struct, frozen=True):
    target: Text  # A name, or a pattern such as "sglang*".
    property: Text
    signature: Text
    reason: Text
    expires: datetime.date | None = None  # The last day on which it applies.
    options: dict[str, bool | int | str] = {}  # It applies only to cases that have these.

    def covers(self, target: str, outcome: Outcome) -> bool:
        return (
            outcome.breach is not None
            and outcome.breach.property == self.property
            and outcome.breach.signature.split() == self.signature.split()  # As it was pasted.
            and (_short(self.target) == _short(target) or fnmatchcase(target, self.target))
            and self.options.items() <= outcome.case.config.options.items()
            and not self.has_expired()
        )

    def has_expired(self) -> bool:
        return self.expires is not None and self.expires < datetime.date.today()


class _File(Struct):
    known: tuple[Entry, ...] = ()


@dataclass(frozen=True)
class Baseline:
    entries: tuple[Entry, ...] = ()

    def known(self, target: str, outcome: Outcome) -> Known | None:
        """Return why the outcome's breach is accepted, if it is."""
        for entry in self.entries:
            if entry.covers(target, outcome):
                return Known(entry.property, entry.signature, entry.reason)
        return None


def read_baseline(path: Path | None) -> Baseline:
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
        for close in difflib.get_close_matches(key.lower(), absent, n=1, cutoff=0.7):
            raise UsageError(f"{place}: unknown key {key!r}; did you mean {close!r}?")
