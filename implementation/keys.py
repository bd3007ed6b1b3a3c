"""Turn a prompt into a key that can be compared in whole runs.

A key is the tokens' own bytes, so it needs no hash and has no collisions. Extra ids and media
are kept beside the bytes as marks: one at each position where either changes.
"""

import struct
from array import array
from bisect import bisect_left
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from kvproof.implementation.arithmetic import common_prefix
from kvproof.implementation.errors import MisuseError
from kvproof.reference.vocabulary import Media, Prompt

TOKEN_BYTES = 4
TOKEN_MAX = 2**32 - 1
NO_MEDIA = -1  # The `media_offset` of a mark that is outside every item.
# A key hands a node its own buffer, and saves a copy, only if little of that would go to waste.
_SHARE_TO_HAND_OVER = 7 / 8
_TOKEN_TYPE = np.dtype(np.uint32)
_BAD_TOKENS = f"tokens must be a flat sequence of integers from 0 to {TOKEN_MAX}"

# The kinds of edge, in the order in which those at one position take effect.
_MEDIA_ENDS, _EXTRA_ID_CHANGES, _MEDIA_STARTS = 0, 1, 2


class Mark(NamedTuple):
    """What accompanies the tokens from `position` to the next mark."""

    position: int
    extra_id: int = 0
    media_digest: str = ""
    media_offset: int = NO_MEDIA


Marks = tuple[Mark, ...]
Pieces = tuple[bytes | Mark, ...]
"""One block's bytes, cut at its marks. These sort so that similar blocks are neighbours."""

Label = bytes | Pieces
"""What a block is filed under: its bare bytes, unless it has a mark."""


def encode_tokens(tokens: Sequence[int] | np.ndarray[Any, Any]) -> bytes | bytearray:
    """Return a copy of the tokens as bytes."""
    if type(tokens) is list:
        try:
            if len(tokens) == 1:  # Every decode step.
                return struct.pack("I", tokens[0])
            packed = array("I")
            packed.fromlist(tokens)
            return bytearray(packed)
        except (struct.error, OverflowError, TypeError):
            raise MisuseError(_BAD_TOKENS) from None
    values = np.asarray(tokens)
    if values.ndim != 1 or values.dtype != _TOKEN_TYPE:
        if values.ndim != 1 or (values.size and values.dtype.kind not in "iu"):
            raise MisuseError(_BAD_TOKENS)
        # Negative ids wrap round to large ones, so one pass checks both ends of the range.
        if values.size and values.astype(np.int64, copy=False).view(np.uint64).max() > TOKEN_MAX:
            raise MisuseError(_BAD_TOKENS)
        values = values.astype(_TOKEN_TYPE)
    return bytearray(values.data)


def decode_tokens(data: bytes | bytearray) -> tuple[int, ...]:
    """Undo `encode_tokens`."""
    return tuple(array("I", data))


def encode_marks(changes: Sequence[tuple[int, int]], media: Sequence[Media]) -> Marks:
    """Merge each (position, new extra id) with the edges of the media items, in order."""
    marks: list[Mark] = []
    # An edge is (position, kind, extra id, digest, offset).
    edges = [(position, _EXTRA_ID_CHANGES, extra_id, "", 0) for position, extra_id in changes]
    edges += [(item.offset + item.length, _MEDIA_ENDS, 0, "", NO_MEDIA) for item in media]
    edges += [(item.offset, _MEDIA_STARTS, 0, item.digest, item.offset) for item in media]
    mark = Mark(-1)  # Before the first token there is no extra id and no item.
    for position, kind, extra_id, digest, offset in sorted(edges):
        if marks and marks[-1].position == position:
            marks.pop()
        if kind == _EXTRA_ID_CHANGES:
            mark = Mark(position, extra_id, mark.media_digest, mark.media_offset)
        else:
            mark = Mark(position, mark.extra_id, digest, offset)
        marks.append(mark)
    return tuple(marks)


def _marks_of(prompt: Prompt, length: int) -> Marks:
    """Check the prompt's media and extra ids, and encode them."""
    end = 0
    for item in sorted(prompt.media, key=lambda item: item.offset):
        if item.offset < end or item.length < 1 or item.offset + item.length > length:
            raise MisuseError(f"{item} is empty, overlaps another item or leaves the prompt")
        end = item.offset + item.length
    changes = []
    if len(prompt.extra_ids):
        if len(prompt.extra_ids) != length:
            raise MisuseError(f"{len(prompt.extra_ids)} extra ids were given for {length} tokens")
        # With a 0 at each end, a first or last id that is not 0 shows as a change too.
        padded = np.pad(np.asarray(prompt.extra_ids), 1)
        changes = [(int(at), int(padded[at + 1])) for at in np.flatnonzero(np.diff(padded))]
    return encode_marks(changes, prompt.media)


def marks_between(marks: Marks, start: int, end: int) -> Marks:
    """Return the marks at positions from `start` up to `end`."""
    return marks[bisect_left(marks, (start,)) : bisect_left(marks, (end,))]


def make_label(block: bytes, marks: Marks, start: int) -> Label:
    """Label the block that begins at position `start`. `marks` may reach beyond it."""
    parts: list[bytes | Mark] = []
    cut = 0
    for mark in marks_between(marks, start, start + len(block) // TOKEN_BYTES):
        offset = (mark.position - start) * TOKEN_BYTES
        parts += (block[cut:offset], mark)
        cut = offset
    return label_of((*parts, block[cut:]))


def label_of(pieces: Pieces) -> Label:
    """Undo `pieces_of`."""
    first = pieces[0]
    return first if len(pieces) == 1 and isinstance(first, bytes) else pieces


def pieces_of(label: Label) -> Pieces:
    """Return a label in the form that sorts."""
    return (label,) if isinstance(label, bytes) else label


class Key:
    """A sequence that holds its tokens from `start` on, having given the others to the tree."""

    __slots__ = ("data", "marks", "start")

    def __init__(self, data: bytearray, marks: Marks = (), start: int = 0) -> None:
        self.data = data
        self.marks = marks
        self.start = start

    @classmethod
    def of(cls, prompt: Prompt) -> "Key":
        """Copy a prompt into a key, or raise `MisuseError` if it is malformed."""
        data = encode_tokens(prompt.tokens)
        if not isinstance(data, bytearray):
            data = bytearray(data)
        if len(prompt.extra_ids) or prompt.media:
            return cls(data, _marks_of(prompt, len(data) // TOKEN_BYTES))
        return cls(data)

    def span(self, start: int, end: int) -> slice:
        """Return where in `data` the tokens at positions from `start` up to `end` are."""
        return slice((start - self.start) * TOKEN_BYTES, (end - self.start) * TOKEN_BYTES)

    def give_up(self, start: int, end: int) -> bytearray:
        """Return the tokens at positions from `start` up to `end`, and forget all before `end`."""
        first, last = (start - self.start) * TOKEN_BYTES, (end - self.start) * TOKEN_BYTES
        self.start = end
        if last - first < _SHARE_TO_HAND_OVER * len(self.data):
            given = self.data[first:last]
            del self.data[:last]
            return given
        given, self.data = self.data, self.data[last:]
        del given[last:]  # A bytearray loses either end without a copy.
        del given[:first]
        return given

    def label(self, start: int, block_size: int) -> Label:
        """Return what the block that begins at position `start` is filed under."""
        offset = (start - self.start) * TOKEN_BYTES
        block = bytes(self.data[offset : offset + block_size * TOKEN_BYTES])
        return make_label(block, self.marks, start) if self.marks else block

    def shared_with(self, run: bytearray, marks: Marks, start: int, unit: int = 1) -> int:
        """Return how many leading units of a run that begins at `start` equal this key's tokens."""
        offset = (start - self.start) * TOKEN_BYTES
        units = common_prefix(run, self.data, offset, unit * TOKEN_BYTES)
        if marks or self.marks:
            end = start + units * unit
            pairs = zip_longest(marks, marks_between(self.marks, start, end), fillvalue=Mark(end))
            for theirs, ours in pairs:
                if theirs != ours:
                    return (min(theirs.position, ours.position) - start) // unit
        return units
