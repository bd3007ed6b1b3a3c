"""Names for requests, scopes and media, which a careless key would confuse."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from string import ascii_uppercase
from typing import Literal

from kvproof.harness.search.choices import Choose, amount, pick, sometimes

Style = Literal["plain", "differs late", "differs early", "differs in case", "nested"]

_ODD_STYLES: tuple[Style, ...] = ("differs late", "differs early", "differs in case", "nested")
_CASES_PER_ODD_STYLE = 12
_NESTED_MAX = 40


def request_name(number: int) -> str:
    """Return A to Z from number 0 on, and then R27, R28 and so on."""
    return ascii_uppercase[number] if number < len(ascii_uppercase) else f"R{number + 1}"


def request_names() -> Iterator[str]:
    """Yield the plain names in order."""
    return map(request_name, count())


@dataclass(frozen=True)
class Spelling:
    """How one case writes its names. Different numbers always give different names."""

    style: Style = "plain"
    length: int = 0  # Of the part that all names have in common.

    @classmethod
    def draw(cls, choose: Choose, large: int) -> "Spelling":
        """Return the plain spelling, unless names are to be `large` or chance has it."""
        if not large and not sometimes(choose, _CASES_PER_ODD_STYLE):
            return cls()
        return cls(pick(choose, _ODD_STYLES), large or amount(choose, 40))

    def name(self, number: int) -> str:
        """Return the name with this number."""
        common = "n" * self.length
        if self.style == "differs late":
            return common + request_name(number)
        if self.style == "differs early":
            return request_name(number) + common
        if self.style == "differs in case":
            pair, is_lower = divmod(number, 2)
            name = common + request_name(pair)
            return name.lower() if is_lower else name.upper()
        if self.style == "nested":
            family, depth = divmod(number, _NESTED_MAX)
            return f"{common}{family}-" + "1" * depth
        return request_name(number)
