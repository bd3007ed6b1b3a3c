"""A baseline lists known findings, so that CI fails only on new ones."""

import datetime
import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from kvproof.harness.cases.case import Outcome
from kvproof.harness.cases.causes import clue_in
from kvproof.harness.cases.results import Known
from kvproof.harness.cases.violation import PROPERTIES
from kvproof.harness.files.reading import check_format, convert, read_toml
from kvproof.reference.target import UsageError
from kvproof.reference.vocabulary import Config, GroupKind

FORMAT = 2  # The newest that can be read. A file that names none is of format 1.
KNOWN_BUGS = Path(__file__).with_name("known_bugs.toml")
_KEYS_NEW_IN_FORMAT_2 = ("block_sizes", "cause", "layouts", "needs", "releases")
_ANY_WORDS = "*"

Text = Annotated[str, Meta(pattern=r"\S")]
_Value = bool | int | str
_Values = Annotated[tuple[_Value, ...], Meta(min_length=1)]
_Options = Mapping[str, _Value]


class _AtLeast(Struct, frozen=True):
    least: int


def _allows(wanted: _Value | _Values | _AtLeast, value: _Value | None) -> bool:
    if isinstance(wanted, _AtLeast):
        return isinstance(value, int) and value >= wanted.least
    return value in wanted if isinstance(wanted, tuple) else value == wanted


def _without_location(target: str) -> str:
    """Make `tests/mine.py:target`, `./mine.py:target` and `tests.mine:target` one name."""
    place, colon, attribute = target.rpartition(":")
    module = re.split(r"[./]", place.removesuffix(".py"))[-1]
    return module + colon + attribute


class Entry(Struct, frozen=True):
    """One `[[known]]` table of the file, with one of its causes."""

    target: Text  # A name, or a pattern such as "sglang*".
    property: Text
    signature: Text
    reason: Text
    expires: datetime.date | None = None  # The last day on which it applies.
    options: dict[str, _Value | _Values | _AtLeast] = {}  # A case must have each of these.
    block_sizes: tuple[int, ...] = ()  # If any are listed, a case must have one of them.
    layouts: tuple[tuple[GroupKind, ...], ...] = ()  # Likewise.
    cause: Text | None = None
    needs: tuple[Text, ...] = ()  # It applies only to cases that have these, as a cause names them.
    releases: dict[str, Text] = {}  # Specifiers such as ">=0.35,<0.36", by a name in `versions`.

    def covers(self, target: str, outcome: Outcome, implied: _Options) -> bool:
        """Say whether this entry accepts the outcome's breach on that target, today.

        `implied` has the value in effect of each option that the case leaves out.
        """
        breach = outcome.breach
        if breach is None or self.has_expired():
            return False
        return (
            breach.property == self.property
            and self._stands_for(breach.signature)
            and self._fits(breach.cause)
            and self._is_for_config(outcome.case.config, implied)
            and self.names(target)
            and (not self.needs or outcome.case.circumstances().issuperset(self.needs))
        )

    def _stands_for(self, signature: str) -> bool:
        """Compare words, since a signature that was pasted may have gained line breaks."""
        *first_words, last_word = self.signature.split()
        if last_word == _ANY_WORDS:
            return signature.split()[: len(first_words)] == first_words
        return signature.split() == self.signature.split()

    def _is_for_config(self, config: Config, implied: _Options) -> bool:
        layout = tuple(group.kind for group in config.groups)
        options = {**implied, **config.options}
        return (
            all(_allows(wanted, options.get(name)) for name, wanted in self.options.items())
            and (not self.block_sizes or config.block_size in self.block_sizes)
            and (not self.layouts or layout in self.layouts)
        )

    def _fits(self, cause: str) -> bool:
        """An entry may leave off what the case needs, and then applies whatever that is."""
        return self.cause is None or self.cause.split() in (cause.split(), clue_in(cause).split())

    def names_all_needs(self) -> bool:
        """Say whether its cause goes on to say all that the case needs."""
        return self.cause is not None and clue_in(self.cause) != self.cause

    def is_for(self, versions: Mapping[str, str]) -> bool:
        """Say whether a target with these versions is of the releases that this entry names."""
        installed = {name.lower(): str(version) for name, version in versions.items()}
        return all(
            _is_among(installed.get(name.lower(), ""), specifier)
            for name, specifier in self.releases.items()
        )

    def as_known(self) -> Known:
        """Return what a result says of this entry."""
        return Known(self.property, self.signature, self.reason, self.cause or "")

    def has_expired(self) -> bool:
        """Say whether its last day has passed, by the local date."""
        return self.expires is not None and self.expires < datetime.date.today()

    def names(self, target: str) -> bool:
        """Say whether it is meant for the target of this name."""
        is_same_name = _without_location(self.target) == _without_location(target)
        return is_same_name or fnmatchcase(target, self.target)


def _is_among(version: str, specifier: str) -> bool:
    try:
        return SpecifierSet(specifier).contains(Version(version), prereleases=True)
    except InvalidVersion:
        return False


class _Table(Entry, frozen=True):
    """As the file has it. One bug may show in several ways, so it may list causes."""

    cause: Text | Annotated[tuple[Text, ...], Meta(min_length=1)] | None = None  # type: ignore[assignment]

    def entries(self) -> list[Entry]:
        causes = self.cause if isinstance(self.cause, tuple) else (self.cause,)
        return [Entry(**{**asdict(self), "cause": cause}) for cause in causes]


class _File(Struct):
    known: tuple[_Table, ...] = ()


@dataclass(frozen=True)
class Baseline:
    """The findings that do not fail a run. With no entries, every finding does."""

    entries: tuple[Entry, ...] = ()

    def for_versions(self, versions: Mapping[str, str]) -> "Baseline":
        """Leave out the entries for other releases."""
        return Baseline(tuple(entry for entry in self.entries if entry.is_for(versions)))

    def before_shrinking(self) -> "Baseline":
        """Keep the entries that can judge a case before it is shrunk, which settles its needs."""
        return Baseline(tuple(entry for entry in self.entries if not entry.names_all_needs()))

    def of_any_cause(self) -> "Baseline":
        """Return the entries as if none named a cause."""
        return Baseline(tuple(replace(entry, cause=None) for entry in self.entries))

    def with_known_bugs(self) -> "Baseline":
        """Add the list of engines' bugs that ships with kvproof."""
        return Baseline(self.entries + read_baseline(KNOWN_BUGS).entries)

    def unmatched(
        self, target: str, versions: Mapping[str, str], matched: Collection[Known]
    ) -> Iterator[str]:
        """Yield a notice for each of a target's entries that a run had no use for."""
        # One cause that matched is enough for a table that lists several.
        in_use = {(known.property, known.signature, known.reason) for known in matched}
        for entry in self.entries:
            is_in_use = (entry.property, entry.signature, entry.reason) in in_use
            if not entry.names(target) or entry.has_expired() or is_in_use:
                continue
            why = "" if entry.is_for(versions) else ", since it names other releases"
            yield f"the baseline's entry matched nothing{why}: {entry.as_known().title()}"


def read_baseline(path: Path | None) -> Baseline:
    """Read and check a baseline file. With no path, the baseline is empty."""
    if path is None:
        return Baseline()
    value = read_toml(path)
    check_format({"format": 1, **value}, FORMAT, path)
    _refuse_near_misses(value, ("format", "known"), f"{path}")
    keys = Entry.__struct_fields__
    if convert(value.get("format", 1), int, path) == 1:
        keys = tuple(key for key in keys if key not in _KEYS_NEW_IN_FORMAT_2)
        _drop_keys_of_format_2(value.get("known"))
    entries: list[Entry] = []
    for index, table in enumerate(convert(value, _File, path).known):
        place = f"{path}: at known[{index}]"
        _refuse_near_misses(value["known"][index], keys, place)
        _check_entry(table, place)
        entries += table.entries()
    return Baseline(tuple(entries))


def _drop_keys_of_format_2(tables: Any) -> None:
    """In format 1 they are extra keys, which may hold a user's notes."""
    for table in tables if isinstance(tables, list) else ():
        if isinstance(table, dict):
            for key in _KEYS_NEW_IN_FORMAT_2:
                table.pop(key, None)


def _check_entry(entry: Entry, place: str) -> None:
    if entry.property not in PROPERTIES:
        raise UsageError(
            f"{place}: there is no property {entry.property!r}; choose from {', '.join(PROPERTIES)}"
        )
    for name, specifier in entry.releases.items():
        try:
            SpecifierSet(specifier)
        except InvalidSpecifier:
            raise UsageError(
                f"{place}.releases: {specifier!r}, for {name}, names no releases;"
                ' write it as pip would, such as "==1.0.1" or ">=0.35,<0.36"'
            ) from None


def _refuse_near_misses(table: dict[str, object], names: tuple[str, ...], place: str) -> None:
    """Extra keys are free to use, but a mistyped `expires` would never expire."""
    absent = [name for name in names if name not in table]
    for key in table.keys() - set(names):
        if close := difflib.get_close_matches(key.lower(), absent, n=1, cutoff=0.7):
            raise UsageError(f"{place}: unknown key {key!r}; did you mean {close[0]!r}?")
