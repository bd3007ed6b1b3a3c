"""Turn `--option` and the setting `options` into pins that the target can take."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence

from kvproof.harness.cases.pins import Pins, Value, spelled
from kvproof.reference.target import Rules, UsageError

_BOOLEANS = {"true": True, "false": False}


def pins_from(
    flags: Mapping[str, str], settings: Mapping[str, Value], target_name: str, rules: Rules
) -> Pins:
    """Return the pins, or raise `UsageError`. A flag overrides the setting of its name."""
    values: dict[str, Value] = {}
    for name, given in {**settings, **flags}.items():
        place = f"--option {name}" if name in flags else f"[tool.kvproof] options.{name}"
        if name not in rules.options:
            raise UsageError(f"{place}: {_no_such_option(name, target_name, rules)}")
        drawn = rules.options[name]
        value = _parsed(flags[name], drawn) if name in flags else given
        if not _is_allowed(value, drawn):
            wrong = repr(given) if isinstance(given, str) else spelled(given)
            hint = _did_you_mean(given, _words(drawn)) if isinstance(given, str) else ""
            raise UsageError(f"{place}: it takes {_allowed(drawn)}, and not {wrong}{hint}")
        values[name] = value
    return Pins.of(values, rules)


def _no_such_option(name: str, target_name: str, rules: Rules) -> str:
    if not rules.options:
        return f"{target_name} has no options"
    hint = _did_you_mean(name, rules.options) or f"; its options are {', '.join(rules.options)}"
    return f"{target_name} has no such option{hint}"


def _did_you_mean(text: str, choices: Iterable[str]) -> str:
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(text.lower(), by_lower_case, n=1)
    return f"; did you mean {by_lower_case[close[0]]}?" if close else ""


def _parsed(text: str, drawn: Sequence[Value]) -> Value:
    """Read a flag's text as a type that the option has. Text that is none of them stays text."""
    types = set(map(type, drawn))
    if text in drawn:
        return text
    if bool in types and text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    if int in types and re.fullmatch(r"-?[0-9][0-9_]{0,30}", text):
        return int(text.replace("_", ""))
    return text


def _is_allowed(value: Value, drawn: Sequence[Value]) -> bool:
    """Any number may be a deployment's, but an adapter knows only its own words."""
    if isinstance(value, str):
        return value in drawn
    return type(value) in map(type, drawn)


def _words(drawn: Sequence[Value]) -> list[str]:
    """Return the values that can be listed: all but numbers."""
    booleans = list(_BOOLEANS) if bool in map(type, drawn) else []
    return booleans + [value for value in dict.fromkeys(drawn) if isinstance(value, str)]


def _allowed(drawn: Sequence[Value]) -> str:
    numbers = ["a whole number"] if int in map(type, drawn) else []
    return " or ".join(numbers + _words(drawn))
