"""Read text as people save it, and say where and why when it cannot be read."""

import codecs
import json
import re
import sys
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from kvproof.reference.target import UsageError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

T = TypeVar("T")

BYTES_MAX = 32 << 20
NESTING_MAX = 64

_STRING_OR_BRACKET = re.compile(r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?|#[^\n]*|[\[\]{}]')


def encoding_of(start: bytes) -> str:
    """Go by the byte-order mark, or else by where the zero bytes of ASCII text fall."""
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if len(start) >= 2 and 0 in start[:2] and start[:2] != b"\0\0":
        return "utf-16-le" if start[0] else "utf-16-be"
    return "utf-8-sig"


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(BYTES_MAX + 1)
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None
    if len(data) > BYTES_MAX:
        raise UsageError(f"{path}: larger than the limit of {BYTES_MAX >> 20} MiB")
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        raise UsageError(
            f"{path}: byte {error.start}: not UTF-8 or UTF-16 text; save it as UTF-8"
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def check_nesting(text: str, source: object, first_line: int) -> None:
    if text.count("[") + text.count("{") <= NESTING_MAX:
        return
    depth = 0
    for match in _STRING_OR_BRACKET.finditer(text):
        depth += (match[0] in "[{") - (match[0] in "]}")
        if depth > NESTING_MAX:
            line = first_line + text.count("\n", 0, match.start())
            raise UsageError(
                f"{source}: line {line}: nested deeper than the limit of {NESTING_MAX}"
            )


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result and result[key] != value:
            raise ValueError(f"the key {key!r} is given twice, with different values")
        result[key] = value
    return result


def parse_json(text: str, source: object) -> Any:
    check_nesting(text, source, first_line=1)
    try:
        return json.loads(text, object_pairs_hook=unique_keys)
    except json.JSONDecodeError as error:
        is_cut = not text[error.pos :].strip() or error.msg.startswith("Unterminated")
        cause = (
            "the JSON ends too early; is the file truncated?"
            if is_cut
            else f"not valid JSON: {error.msg}"
        )
        raise UsageError(f"{source}: line {error.lineno}, column {error.colno}: {cause}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{source}: {error}") from None


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    check_nesting(text, path, 1)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not valid TOML: {error}") from None


def convert(value: object, kind: type[T], source: object) -> T:
    """Check parsed data against its type. Numbers may be spelled `4`, `4.0` or `"4"`."""
    try:
        return msgspec.convert(value, kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        cause, _, place = str(error).partition(" - at ")
        where = f"at {place.strip('`').removeprefix('$.')}: " if place else ""
        raise UsageError(f"{source}: {where}{cause}") from None


class _Versioned(msgspec.Struct):
    format: int


def check_format(value: object, newest: int, source: object) -> None:
    version = convert(value, _Versioned, source).format
    if not 1 <= version <= newest:
        raise UsageError(
            f"{source}: at format: version {version},"
            f" but this kvproof reads versions 1 to {newest}; upgrade kvproof"
        )
