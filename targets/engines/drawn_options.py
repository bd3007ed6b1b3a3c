"""What the engines' tables of drawn options have in common."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from kvproof.reference.target import UsageError


class Option(NamedTuple):
    """The first value is the default, and one that is repeated is drawn more often."""

    values: tuple[bool | int | str, ...]
    meaning: str


def refuse_small_numbers(options: Mapping[str, Any], least_of: Mapping[str, int]) -> None:
    """Raise `UsageError` for a number below its least value, which is 0 unless it is listed."""
    for name, value in options.items():
        if isinstance(value, int) and value < (least := least_of.get(name, 0)):
            raise UsageError(f"the option {name} is {value}, and must be at least {least}")
