"""What the engines' tables of drawn options have in common."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from kvproof.kit import UsageError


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


def values_of(table: Mapping[str, Option]) -> dict[str, tuple[bool | int | str, ...]]:
    """Return the table as `Rules.options` takes it."""
    return {name: option.values for name, option in table.items()}


def meanings_of(table: Mapping[str, Option]) -> dict[str, str]:
    """Return the table as `kvproof targets` shows it."""
    return {name: option.meaning for name, option in table.items()}


def checked_options(
    given: Mapping[str, Any], table: Mapping[str, Option], least_of: Mapping[str, int]
) -> dict[str, Any]:
    """Return a value for each option of the table, or raise `UsageError` for a wrong one."""
    refuse_wrong_text(given, table)
    refuse_small_numbers(given, least_of)
    return {name: given.get(name, option.values[0]) for name, option in table.items()}
