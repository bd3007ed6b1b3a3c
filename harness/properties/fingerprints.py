"""Exact fingerprints: each (weights version, scope, prefix, group) has a number of its own."""

from collections.abc import Iterable
from typing import NamedTuple

from kvproof.harness.cases.wording import describe_symbols
from kvproof.reference.tree import shared_length
from kvproof.reference.vocabulary import Marked, Scope, Symbol, Symbols


class Meaning(NamedTuple):
    """What a fingerprint stands for: the KV of the last of these symbols."""

    weights: int
    scope: Scope
    symbols: Symbols
    group: int

    def describe(self) -> str:
        """Say it in words, leaving out what has its default."""
        parts = [describe_symbols(self.symbols)]
        parts += [f"{name}={value!r}" for name, value in self.scope._asdict().items() if value]
        if self.weights:
            parts.append(f"weights version {self.weights}")
        if self.group:
            parts.append(f"group {self.group}")
        return ", ".join(parts)

    def hidden_difference(self, other: "Meaning") -> int | None:
        """Return where the symbols first differ, if `describe` leaves all such places out."""
        ours, theirs = self.symbols, other.symbols
        if ours == theirs or describe_symbols(ours) != describe_symbols(theirs):
            return None
        return shared_length(ours, theirs)

    def differences(self, other: "Meaning") -> list[str]:
        """Name what a cache must have overlooked to take one for the other."""
        ours, theirs = _as_marked(self.symbols), _as_marked(other.symbols)
        if self.group != other.group or _column(ours, "token") != _column(theirs, "token"):
            return ["tokens"]
        names = ["weights"] if self.weights != other.weights else []
        for name in Scope._fields:
            if getattr(self.scope, name) != getattr(other.scope, name):
                names.append(name)
        if _column(ours, "extra_id") != _column(theirs, "extra_id"):
            names.append("extra ids")
        if _column(ours, "media") != _column(theirs, "media"):
            names.append("media offset" if _has_same_items(ours, theirs) else "media")
        return names


def _as_marked(symbols: Symbols) -> list[Marked]:
    return [symbol if isinstance(symbol, Marked) else Marked(symbol) for symbol in symbols]


def _column(symbols: list[Marked], field: str) -> list[object]:
    return [getattr(symbol, field) for symbol in symbols]


def _has_same_items(ours: list[Marked], theirs: list[Marked]) -> bool:
    """Say whether the other side's media items begin with ours, wherever they stand."""
    our_items, their_items = _digests(ours), _digests(theirs)
    return bool(our_items) and our_items == their_items[: len(our_items)]


def _digests(symbols: list[Marked]) -> list[str]:
    places = [symbol.media for symbol in symbols if symbol.media]
    return [digest for digest, index in places if index == 0]


class _Root(NamedTuple):
    weights: int
    scope: Scope


class Fingerprints:
    """Numbers each prefix as it is first seen, by the prefix before it and its last symbol.

    A prefix's number is a multiple of the number of groups, and adding a group's index gives
    the fingerprint in that group. No number is 0, which is what an unwritten slot holds.
    """

    def __init__(self, groups: int) -> None:
        self.weights = 0  # The version that new requests compute with.
        self._groups = groups
        self._numbers: dict[_Root | tuple[int, Symbol], int] = {}
        self._keys: list[_Root | tuple[int, Symbol]] = []  # In order of number, made on demand.

    def of(self, scope: Scope, symbols: Iterable[Symbol]) -> list[int]:
        """Return the number of each prefix of a new request."""
        unused = (len(self._numbers) + 1) * self._groups
        root = self._numbers.setdefault(_Root(self.weights, scope), unused)
        return self.after(root, symbols)

    def after(self, prefix: int, symbols: Iterable[Symbol]) -> list[int]:
        """Return the numbers of the prefixes that these symbols make, one by one."""
        numbers, groups = self._numbers, self._groups
        prefixes = []
        for symbol in symbols:
            prefix = numbers.setdefault((prefix, symbol), (len(numbers) + 1) * groups)
            prefixes.append(prefix)
        return prefixes

    def meaning(self, fingerprint: int) -> Meaning | None:
        """Return None for a value that no step wrote."""
        if len(self._keys) < len(self._numbers):
            self._keys = list(self._numbers)
        ordinal, group = divmod(fingerprint, self._groups)
        symbols: list[Symbol] = []
        while 0 < ordinal <= len(self._keys):  # Each pass moves to a prefix numbered earlier.
            key = self._keys[ordinal - 1]
            if isinstance(key, _Root):
                return Meaning(key.weights, key.scope, tuple(reversed(symbols)), group)
            previous, symbol = key
            symbols.append(symbol)
            ordinal = previous // self._groups
        return None
