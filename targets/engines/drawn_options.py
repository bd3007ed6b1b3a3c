"""What the engines' tables of drawn options have in common."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from kvproof.reference.target import UsageError


class Option(NamedTuple):
    """The first value is the default, and one that is repeated is drawn more often."""

    values: tuple[bool | int | str, ...]
    meaning: str


def refuse_wrong_text(options: Mapping[str, Any], table: Mapping[str, Option]) -> None:
    """Raise `UsageError` for a mistyped value. An engine would take the text "false" for true."""
    for name, option in table.items():
        default = option.values[0]
        value = options.get(name, default)
        if isinstance(default, str) and value not in option.values:
            words = ", ".join(map(str, dict.fromkeys(option.values)))
            raise UsageError(f"the option {name} is {value!r:.80}, and must be one of: {words}")
        if isinstance(value, str) and not isinstance(default, str):
            wanted = "true or false" if isinstance(default, bool) else "a whole number"
            raise UsageError(f"the option {name} is the text {value!r:.80}, and must be {wanted}")


def refuse_small_numbers(options: Mapping[str, Any], least_of: Mapping[str, int]) -> None:
    """Raise `UsageError` for a number below its least value, which is 0 unless it is listed."""
    for name, value in options.items():
        if isinstance(value, int) and value < (least := least_of.get(name, 0)):
            raise UsageError(f"the option {name} is {value}, and must be at least {least}")
