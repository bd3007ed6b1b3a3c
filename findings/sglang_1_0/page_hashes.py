"""Storage names its pages by a hash that SGLang would compile."""

import hashlib
from types import SimpleNamespace

from sglang.srt.mem_cache.cpp_utils import native_hash


def hash_pages_in_python():
    """This will do for a script that looks a prompt up in the pieces in which it was stored."""
    native_hash._load_native_hash_module = lambda: SimpleNamespace(get_hash=_hashes)


def _hashes(tokens, length, width, are_pairs, digest, page):
    ends = range(page, length + 1, page)
    return [hashlib.sha256((digest or b"") + bytes(tokens[:end])).hexdigest() for end in ends]
