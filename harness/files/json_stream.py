"""Stream JSON objects from a file of any length: one to a line, pretty-printed, or in one array."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from typing import Any

from kvproof.harness.files.reading import NESTING_MAX, check_nesting, encoding_of, unique_keys
from kvproof.reference.target import UsageError

RECORD_CHARACTERS_MAX = 64 << 20
_CHUNK_BYTES = 1 << 16
_BETWEEN_RECORDS = re.compile(r"[\s,\ufeff\x1a]*")
_DECODER = json.JSONDecoder(object_pairs_hook=unique_keys)


class JsonStream:
    def __init__(self, file: io.BufferedReader, source: str) -> None:
        self._source = source
        self._file: io.BufferedIOBase = (
            gzip.GzipFile(fileobj=file) if file.peek(2)[:1] == b"\x1f" else file
        )
        self._decoder: io.IncrementalNewlineDecoder | None = None
        self._text = ""
        self._at = 0
        self._line = 1

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        """Yield each object with the line on which it starts."""
        in_array = False
        while character := self._peek():
            if character == "{":
                yield self._line, self._record()
            elif character == ("]" if in_array else "["):
                in_array = not in_array
                self._at += 1
            else:
                raise self._error(
                    f"expected a JSON object, but found {self._text[self._at : self._at + 20]!r}"
                )
        if in_array:
            raise self._error("the array is never closed; is the file truncated?")

    def _peek(self) -> str:
        while True:
            gap = _BETWEEN_RECORDS.match(self._text, self._at)
            self._advance(gap.end() if gap else self._at)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _record(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # An error on the last line read may only mean that the rest has yet to be read.
                is_at_end = "\n" not in self._text[error.pos :].rstrip()
                if not is_at_end:
                    raise self._error(f"the record is not valid JSON: {error.msg}") from None
                if not self._read_more():
                    raise self._error(
                        f"the last record is not valid JSON ({error.msg}); is the file truncated?"
                    ) from None
            except RecursionError:
                raise self._error(f"nested deeper than the limit of {NESTING_MAX}") from None
            except ValueError as error:
                raise self._error(str(error)) from None
            else:
                check_nesting(self._text[self._at : end], self._source, self._line)
                self._advance(end)
                return value

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        rest = self._text[self._at :]
        if len(rest) > RECORD_CHARACTERS_MAX:
            raise self._error(
                f"the record is longer than the limit of {RECORD_CHARACTERS_MAX >> 20} MiB"
            )
        try:
            data = self._file.read(max(_CHUNK_BYTES, len(rest)))
            if self._decoder is None:
                self._decoder = io.IncrementalNewlineDecoder(
                    codecs.getincrementaldecoder(encoding_of(data))(), True
                )
            more = self._decoder.decode(data, final=not data)
        except UnicodeError:
            raise self._error(
                "from here on, the file is not UTF-8 or UTF-16 text; save it as UTF-8"
            ) from None
        except (OSError, EOFError, zlib.error) as error:
            raise self._error(f"from here on, the file cannot be read: {error}") from None
        self._text, self._at = rest + more, 0
        return bool(data or more)

    def _error(self, cause: str) -> UsageError:
        return UsageError(f"{self._source}: line {self._line}: {cause}")
