"""Turn bytes into text and JSON values, within limits, and keep count of the lines."""

import contextlib
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from kvproof.reference.target import UsageError

NESTING_MAX = 64
RECORD_CHARACTERS_MAX = 64 << 20

_CHUNK_SIZE = 1 << 16
_GZIP_FIRST_BYTE = b"\x1f"
_TOO_DEEP = f"nested deeper than the limit of {NESTING_MAX}"
# Joining files with `cat` or `copy` leaves byte-order marks and Ctrl-Z between their records.
_BETWEEN_RECORDS = re.compile(r"[\s,\ufeff\x1a]*")
# Strings and TOML's comments match whole, so that the brackets in them do not count.
_STRING_COMMENT_OR_BRACKET = re.compile(r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?|#[^\n]*|[\[\]{}]')


class _Borrowed(io.RawIOBase):
    """A file that its wrappers cannot close, and whose reads wait for a slow pipe to fill them."""

    def __init__(self, file: io.BufferedIOBase) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._file.readinto(buffer)


def as_text(file: io.BufferedIOBase) -> io.TextIOWrapper:
    """Read UTF-8, UTF-16 or UTF-32, marked or not, with any line ending. The file stays open."""
    buffered = io.BufferedReader(_Borrowed(file), _CHUNK_SIZE)
    return io.TextIOWrapper(buffered, json.detect_encoding(buffered.peek()))


def check_nesting(text: str, source: object, first_line: int) -> None:
    """Refuse JSON or TOML whose brackets nest past the limit, and name the line."""
    if text.count("[") + text.count("{") <= NESTING_MAX:
        return
    depth = 0
    for match in _STRING_COMMENT_OR_BRACKET.finditer(text):
        if match[0] in ("[", "{"):
            depth += 1
        elif match[0] in ("]", "}"):
            depth -= 1
        if depth > NESTING_MAX:
            line = first_line + text.count("\n", 0, match.start())
            raise UsageError(f"{source}: line {line}: {_TOO_DEEP}")


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object. Where a key has two values, `json` alone would keep the last."""
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result and result[key] != value:
            raise ValueError(f"the key {key!r} is given twice, with different values")
        result[key] = value
    return result


_DECODER = json.JSONDecoder(object_pairs_hook=unique_keys)


class JsonStream:
    """The JSON objects in a file of any length, plain or gzipped.

    They may stand one to a line, be pretty-printed, or be the items of one array.
    """

    def __init__(self, file: io.BufferedReader, source: str) -> None:
        self._file = file
        self._source = source
        self._text = ""  # The part of the file that is in memory.
        self._at = 0  # How much of that has been parsed.
        self._line = 1

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        """Yield each object with the line on which it starts."""
        in_array = False
        while character := self._next_character():
            allowed_bracket = "]" if in_array else "["
            if character == "{":
                yield self._line, self._record()
            elif character == allowed_bracket:
                in_array = not in_array
                self._at += 1
            else:
                found = self._text[self._at : self._at + 20]
                raise self._error(f"expected a JSON object, but found {found!r}")
        if in_array:
            raise self._error("the array is never closed; is the file truncated?")

    def _next_character(self) -> str:
        """Skip what lies between records. Return what follows, which is "" at the file's end."""
        while True:
            if gap := _BETWEEN_RECORDS.match(self._text, self._at):
                self._advance(gap.end())
            if self._at < len(self._text):
                return self._text[self._at]
            if not self._read_more():
                return ""

    def _record(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                self._read_rest_of_record(error)
            except RecursionError:
                raise self._error(_TOO_DEEP) from None
            except ValueError as error:
                raise self._error(str(error)) from None
            else:
                check_nesting(self._text[self._at : end], self._source, self._line)
                self._advance(end)
                return value

    def _read_rest_of_record(self, error: json.JSONDecodeError) -> None:
        """An error on the last line read may only mean that the rest has yet to be read."""
        is_on_last_line = "\n" not in self._text[error.pos :].rstrip()
        if not is_on_last_line:
            raise self._error(f"the record is not valid JSON: {error.msg}") from None
        if not self._read_more():
            raise self._error(
                f"the last record is not valid JSON ({error.msg}); is the file truncated?"
            ) from None

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        """Drop what has been parsed, and read on. Return False at the file's end."""
        unparsed = self._text[self._at :]
        if len(unparsed) > RECORD_CHARACTERS_MAX:
            raise self._error(
                f"the record is longer than the limit of {RECORD_CHARACTERS_MAX >> 20} MiB"
            )
        with self._naming_the_line():
            if unparsed:
                # A record is parsed again after each read, so at least double what is held.
                more = self._text_file.read(max(_CHUNK_SIZE, len(unparsed)))
            else:
                # One line only, so that a file cut inside a character gives all its whole lines.
                more = self._text_file.readline(_CHUNK_SIZE)
        self._text, self._at = unparsed + more, 0
        return bool(more)

    @cached_property
    def _text_file(self) -> io.TextIOWrapper:
        if self._file.peek().startswith(_GZIP_FIRST_BYTE):
            return as_text(gzip.GzipFile(fileobj=self._file))
        return as_text(self._file)

    @contextlib.contextmanager
    def _naming_the_line(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise self._error(
                "from here on, the file is not UTF-8 or UTF-16 text; save it as UTF-8"
            ) from None
        except (OSError, EOFError, zlib.error) as error:
            raise self._error(f"from here on, the file cannot be read: {error}") from None

    def _error(self, cause: str) -> UsageError:
        return UsageError(f"{self._source}: line {self._line}: {cause}")
