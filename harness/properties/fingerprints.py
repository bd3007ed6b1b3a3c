"""Exact fingerprints: each (weights version, scope, prefix, group) has a number of its own."""

from collections.abc import Iterable
from typing import NamedTuple

from kvproof.harness.cases.wording import as_marked, describe_symbols
from kvproof.reference.vocabulary import Scope, Symbol, Symbols


class Meaning(NamedTuple):
    weights: int
    scope: Scope
    symbols: Symbols
    group: int

    def describe(self) -> str:
        parts = [describe_symbols(self.symbols)]
        parts += [f"{name}={value!r}" for name, value in self.scope._asdict().items() if value]
        parts += [f"weights version {self.weights}"] if self.weights else []
        parts += [f"group {self.group}"] if self.group else []
        return ", ".join(parts)

    def differences(self, other: "Meaning") -> list[str]:
        """Name what a cache must have overlooked to take one for the other."""
        ours, theirs = map(as_marked, (self.symbols, other.symbols))
        if self.group != other.group or [m.token for m in ours] != [m.token for m in theirs]:
            return ["tokens"]
        pairs = list(zip(ours, theirs, strict=True))
        differs = {
            "weights": self.weights != other.weights,
            **{
                name: a != b
                for name, a, b in zip(Scope._fields, self.scope, other.scope, strict=True)
            },
            "extra ids": any(a.extra_id != b.extra_id for a, b in pairs),
        }
        if any(a.media != b.media for a, b in pairs):
            digests = [
                [m.media[0] for m in side if m.media and not m.media[1]] for side in (ours, theirs)
            ]
            moved = bool(digests[0]) and digests[0] == digests[1][: len(digests[0])]
            differs["media offset" if moved else "media"] = True
        return [name for name, is_different in differs.items() if is_different]


class Fingerprints:
    """A prefix's number is a multiple of the number of groups. Adding the group gives the rest."""

    def __init__(self, groups: int) -> None:
        self.weights = 0
        self._groups = groups
        self._numbers: dict[tuple[int, Symbol | Scope], int] = {}
        self._steps: list[tuple[int, Symbol | Scope]] = []  # The same by number, made on demand.

    def root(self, scope: Scope) -> int:
        return self._numbers.setdefault(
            (-1 - self.weights, scope), (len(self._numbers) + 1) * self._groups
        )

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
        if len(self._steps) < len(self._numbers):
            self._steps = list(self._numbers)
        steps = self._steps
        index, group = divmod(fingerprint, self._groups)
        symbols: list[Symbol] = []
        while 0 < index <= len(steps):
            previous, last = steps[index - 1]
            if isinstance(last, Scope):
                return Meaning(-1 - previous, last, tuple(reversed(symbols)), group)
            symbols.append(last)
            index = previous // self._groups
        return None
