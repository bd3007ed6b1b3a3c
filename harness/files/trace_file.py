"""Read a trace's requests, and expand their hash ids into tokens."""

import io
from collections.abc import Iterator
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from kvproof.harness.cases.prompts import Token
from kvproof.harness.files.json_stream import JsonStream
from kvproof.harness.files.reading import convert
from kvproof.reference.target import UsageError

TOKENS_MAX = 2**24
TOKEN_KEYS = ("token_ids", "prompt_token_ids", "input_ids", "tokens")

Tokens = NDArray[np.uint32]
Length = Annotated[int, Meta(ge=0, le=TOKENS_MAX)]


class TraceRequest(NamedTuple):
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
    grid: NDArray[np.uint64] = np.add.outer(seeds, offsets)
    return (mix(grid.ravel()[:length]) >> np.uint64(45)).astype(np.uint32)


class TraceReader:
    def __init__(
        self, file: io.BufferedReader, source: str, hash_tokens: int | None = None
    ) -> None:
        self.hash_tokens = hash_tokens
        self._stream = JsonStream(file, source)
        self._source = source
        self._longest_single = 0

    def __iter__(self) -> Iterator[TraceRequest]:
        for line, value in self._stream:
            place = f"{self._source}: line {line}"
            record = convert(value, _Record, place)
            key = next((key for key in TOKEN_KEYS if isinstance(value.get(key), list)), None)
            if key:
                tokens = np.array(
                    convert(value[key], list[Token], f"{place}: {key}"), dtype=np.uint32
                )
                if record.input_length not in (None, len(tokens)):
                    raise UsageError(
                        f"{place}: input_length is {record.input_length},"
                        f" but {key} has {len(tokens)} ids"
                    )
            elif record.hash_ids is None or record.input_length is None:
                raise UsageError(
                    f"{place}: a request needs token_ids, or both hash_ids and input_length"
                )
            else:
                tokens = self._expand(record.hash_ids, record.input_length, place)
            if not 0 < len(tokens) <= TOKENS_MAX:
                raise UsageError(
                    f"{place}: a prompt needs from 1 to {TOKENS_MAX:,} tokens,"
                    f" and this has {len(tokens):,}"
                )
            yield TraceRequest(line, tokens, record.output_length)

    def _expand(self, ids: list[int], length: int, place: str) -> Tokens:
        if self.hash_tokens is None and len(ids) > 1:
            # At most one power of two fits a line with several ids, and one id fits any size.
            least = max(-(-length // len(ids)), self._longest_single, 1)
            self.hash_tokens = 1 << (least - 1).bit_length()
        size = self.hash_tokens or max(length, 1)
        self._longest_single = max(self._longest_single, min(length, size))
        if len(ids) != -(-length // size):
            raise UsageError(
                f"{place}: {len(ids)} hash ids do not cover an input_length of {length} at {size}"
                " tokens each; if each id covers another number, give it as --hash-tokens"
            )
        return expand(ids, size, length)
