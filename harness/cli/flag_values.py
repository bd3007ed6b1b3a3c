"""Turn a flag's text into its value, or into the message that argparse prints."""

import re
import sys
from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import Annotated, Any, get_args

import msgspec
from msgspec import Meta

# The bounds shut out `nan` and `inf`.
_Seconds = Annotated[float, Meta(gt=0, le=sys.float_info.max)]


def whole_number(kind: Any) -> Callable[[str], int]:
    """Return a parser for a type such as `Annotated[int, Meta(ge=1, le=8)]`."""
    _, bounds = get_args(kind)
    extent = f"of {bounds.ge} or more" if bounds.le is None else f"from {bounds.ge} to {bounds.le}"

    def parse(text: str) -> int:
        try:
            # msgspec alone would refuse `1_000` and `007`.
            number: int = msgspec.convert(int(text), kind)
        except (ValueError, msgspec.ValidationError):
            raise ArgumentTypeError(f"{text!r} is not a whole number {extent}") from None
        return number

    return parse


def seconds(text: str) -> float:
    """Parse a finite time above 0."""
    try:
        number: float = msgspec.convert(float(text), _Seconds)
    except (ValueError, msgspec.ValidationError):
        raise ArgumentTypeError(f"{text!r} is not a number of seconds above 0") from None
    return number


def name_and_value(text: str) -> tuple[str, str]:
    """Parse `NAME=VALUE`. Only the target knows the value's type."""
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value


def shard(text: str) -> tuple[int, int]:
    """Parse `I/N`, the Ith of N runs, counted from 1."""
    if match := re.fullmatch(r"([0-9]+)/([0-9]+)", text):
        index, count = int(match[1]), int(match[2])
        if 1 <= index <= count:
            return index, count
    raise ArgumentTypeError(f"{text!r} is not I/N with I from 1 to N")
