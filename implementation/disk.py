"""The disk tier: blocks in a scratch file, with their checksums in memory."""

import hashlib
import os
import tempfile
from collections.abc import Iterator, Sequence

from kvproof.implementation.errors import CorruptBlockError


class DiskPool:
    """The file has no name, so it goes when the process does, however that ends."""

    def __init__(self, block_bytes: int, directory: str | os.PathLike[str] | None) -> None:
        self.file = tempfile.TemporaryFile(dir=directory, buffering=0)  # noqa: SIM115
        self._block_bytes = block_bytes
        self._checksums: dict[int, bytes] = {}

    def write_blocks(self, blocks: Sequence[int], contents: Iterator[bytes]) -> None:
        """Store each block and note its checksum, or raise `OSError`."""
        for block, data in zip(blocks, contents, strict=True):
            if os.pwrite(self.file.fileno(), data, block * self._block_bytes) != len(data):
                raise OSError(f"the disk tier took only part of block {block}; is the disk full?")
            self._checksums[block] = hashlib.sha256(data).digest()

    def read_blocks(self, blocks: Sequence[int]) -> Iterator[bytes]:
        """Yield just what was written to each, or raise `CorruptBlockError`."""
        for block in blocks:
            data = os.pread(self.file.fileno(), self._block_bytes, block * self._block_bytes)
            if hashlib.sha256(data).digest() != self._checksums[block]:
                raise CorruptBlockError(f"block {block} of the disk tier is truncated or corrupt")
            yield data
