"""Read a trace's requests, and expand their hash ids into tokens."""

import io
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from kvproof.harness.cases.prompts import Token
from kvproof.harness.files.decoding import JsonStream
from kvproof.harness.files.reading import convert
from kvproof.reference.target import UsageError

TOKENS_MAX = 2**24
TOKEN_KEYS = ("token_ids", "prompt_token_ids", "input_ids", "tokens")
_VOCABULARY_BITS = 19

Tokens = NDArray[np.uint32]
Length = Annotated[int, Meta(ge=0, le=TOKENS_MAX)]


class TraceRequest(NamedTuple):
    """One request, with the line of the trace on which it starts."""

    line: int
    tokens: Tokens
    output_length: int | None


class _Record(Struct):
    input_length: Length | None = None
    output_length: Length | None = None
    hash_ids: list[int] | None = None


def mix(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Scramble 64-bit values in place, one to one."""
    for multiplier in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93):
        values *= np.uint64(multiplier)
        values ^= values >> np.uint64(32)
    return values


def expand(ids: list[int], tokens_per_id: int, length: int) -> Tokens:
    """Give each id the same pseudo-random tokens every time, from a vocabulary of 2**19."""
    seeds = mix(np.array([number % 2**64 for number in ids], dtype=np.uint64))
    offsets = np.arange(min(tokens_per_id, length), dtype=np.uint64)
    row_for_each_id: NDArray[np.uint64] = np.add.outer(seeds, offsets)
    scrambled = mix(row_for_each_id.ravel()[:length])
    return (scrambled >> np.uint64(64 - _VOCABULARY_BITS)).astype(np.uint32)


def _divided_rounding_up(total: int, parts: int) -> int:
    return (total + parts - 1) // parts


def _power_of_two_from(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _listed_tokens(listed: list[object], key: str, length: int | None, place: str) -> Tokens:
    tokens = convert(listed, list[Token], f"{place}: {key}")
    if length is not None and length != len(tokens):
        raise UsageError(f"{place}: input_length is {length}, but {key} has {len(tokens)} ids")
    return np.array(tokens, dtype=np.uint32)


class TraceReader:
    """The requests of a trace, read as a stream.

    `hash_tokens` is how many tokens one hash id covers. If it is not given, the first request with
    several ids decides it.
    """

    def __init__(
        self, file: io.BufferedReader, source: str, hash_tokens: int | None = None
    ) -> None:
        self.hash_tokens = hash_tokens
        self._stream = JsonStream(file, source)
        self._source = source
        self._longest_under_one_id = 0

    def __iter__(self) -> Iterator[TraceRequest]:
        for line, value in self._stream:
            place = f"{self._source}: line {line}"
            record = convert(value, _Record, place)
            tokens = self._prompt(value, record, place)
            if not 0 < len(tokens) <= TOKENS_MAX:
                raise UsageError(
                    f"{place}: a prompt needs from 1 to {TOKENS_MAX:,} tokens,"
                    f" and this has {len(tokens):,}"
                )
            yield TraceRequest(line, tokens, record.output_length)

    def _prompt(self, value: dict[str, Any], record: _Record, place: str) -> Tokens:
        for key in TOKEN_KEYS:
            if isinstance(value.get(key), list):
                return _listed_tokens(value[key], key, record.input_length, place)
        if record.hash_ids is None or record.input_length is None:
            raise UsageError(
                f"{place}: a request needs token_ids, or both hash_ids and input_length"
            )
        return self._expanded(record.hash_ids, record.input_length, place)

    def _expanded(self, ids: list[int], length: int, place: str) -> Tokens:
        if self.hash_tokens is None and len(ids) > 1:
            # At most one power of two fits a line with several ids, and one id fits any size.
            least = max(_divided_rounding_up(length, len(ids)), self._longest_under_one_id, 1)
            self.hash_tokens = _power_of_two_from(least)
        size = self.hash_tokens or max(length, 1)
        self._longest_under_one_id = max(self._longest_under_one_id, min(length, size))
        if len(ids) != _divided_rounding_up(length, size):
            raise UsageError(
                f"{place}: {len(ids)} hash ids do not cover an input_length of {length} at {size}"
                " tokens each; if each id covers another number, give it as --hash-tokens"
            )
        return expand(ids, size, length)
