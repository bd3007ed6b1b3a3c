"""Read a whole JSON or TOML file into typed data, and say where and why when that fails."""

import io
import json
import sys
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from kvproof.harness.files.decoding import as_text, check_nesting, unique_keys
from kvproof.reference.target import UsageError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

T = TypeVar("T")

BYTES_MAX = 32 << 20
_CTRL_Z = "\x1a"  # Some Windows tools end a file with it.


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(BYTES_MAX + 1)
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None
    if len(data) > BYTES_MAX:
        raise UsageError(f"{path}: larger than the limit of {BYTES_MAX >> 20} MiB")
    try:
        text = as_text(io.BytesIO(data)).read()
    except UnicodeDecodeError as error:
        raise UsageError(
            f"{path}: byte {error.start}: not UTF-8 or UTF-16 text; save it as UTF-8"
        ) from None
    check_nesting(text, path, first_line=1)
    return text.removesuffix(_CTRL_Z)


def read_json(path: Path) -> Any:
    """Return the file's one value, or raise `UsageError` with the place and the cause."""
    text = _read_text(path)
    try:
        return json.loads(text, object_pairs_hook=unique_keys)
    except json.JSONDecodeError as error:
        place = f"{path}: line {error.lineno}, column {error.colno}"
        is_at_end = not text[error.pos :].strip()
        if is_at_end or error.msg.startswith("Unterminated"):
            raise UsageError(f"{place}: the JSON ends too early; is the file truncated?") from None
        raise UsageError(f"{place}: not valid JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: {error}") from None


def read_toml(path: Path) -> dict[str, Any]:
    """Return the file's top table, or raise `UsageError` with the place and the cause."""
    text = _read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not valid TOML: {error}") from None


def convert(value: object, kind: type[T], source: object) -> T:
    """Check parsed data against its type. Numbers may be spelled `4`, `4.0` or `"4"`."""
    try:
        return msgspec.convert(value, kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        cause, _, json_path = str(error).partition(" - at ")  # As in "... - at `$.ops[0]`".
        if not json_path:
            raise UsageError(f"{source}: {cause}") from None
        place = json_path.strip("`").removeprefix("$.")
        raise UsageError(f"{source}: at {place}: {cause}") from None


class _Versioned(msgspec.Struct):
    format: int


def check_format(value: object, newest: int, source: object) -> None:
    """Refuse a file that a later kvproof wrote. Call it first: its other keys may have changed."""
    version = convert(value, _Versioned, source).format
    if not 1 <= version <= newest:
        raise UsageError(
            f"{source}: at format: version {version},"
            f" but this kvproof reads versions 1 to {newest}; upgrade kvproof"
        )
