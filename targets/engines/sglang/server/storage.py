"""HiCache's storage backend: a disk tier that drops its least recently used page, and can fail."""

import hashlib
from array import array
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from sglang.srt.mem_cache.hicache_storage import HiCacheFile

from kvproof import Config, Copy
from kvproof.kit import INERT, InjectedFault, Streams, Tier
from kvproof.targets.engines.sglang.server.copies import parts_of

_KV = "kv"


class Storage(HiCacheFile):  # type: ignore[misc]
    """SGLang's file backend still decides how much of a prefix can be restored from its pages."""

    def __init__(self, *_: object) -> None:
        self.failpoint: Callable[[str], None] = INERT
        # By pool, each key's place on the disk, with the least recently used first.
        self._pages: defaultdict[str, OrderedDict[str, int]] = defaultdict(OrderedDict)
        self._places = count()
        self.registered_pools: dict[str, Any] = {}

    def attach(self, config: Config, streams: Streams) -> None:
        """Take what SGLang has no way to pass on."""
        self._streams = streams
        self._parts = parts_of(config)
        # Like the host, it holds a copy of what the tiers above it do.
        self._capacity = config.capacities[0] + config.host_blocks + config.disk_blocks

    # What the file backend keeps in files.

    def register_mem_pool_host(self, pool: Any) -> None:
        pass

    def register_mem_host_pool_v2(self, pool: Any, name: str) -> None:
        self.registered_pools[name] = pool

    def exists(self, key: str) -> bool:
        self.failpoint("lookup")
        return key in self._pages[_KV]

    def clear(self) -> None:
        self._pages.clear()

    def _get_component_keys(self, key: str, pool: str = _KV) -> tuple[str]:
        return (f"{key}.{pool}",)

    def _collect_existing_component_keys(self, keys: Sequence[str], *_: object) -> set[str]:
        self.failpoint("lookup")
        pools = self._pages.items()
        return {f"{key}.{pool}.bin" for pool, pages in pools for key in keys if key in pages}

    # Reads and writes, which the CPU makes at once.

    def batch_get_v1(self, keys: Sequence[str], host_slots: Any, *_: object) -> list[bool]:
        return self._for_each_page(self._read_page, keys, host_slots)

    def batch_set_v1(self, keys: Sequence[str], host_slots: Any, *_: object) -> list[bool]:
        return self._for_each_page(self._write_page, keys, host_slots)

    def _for_each_page(
        self, move: Callable[[str, str, Any, int], bool], keys: Sequence[str], host_slots: Any
    ) -> list[bool]:
        first_slots = host_slots[:: self._parts[_KV].page].tolist()
        return [move(_KV, key, None, slot) for key, slot in zip(keys, first_slots, strict=True)]

    def _read_page(self, pool: str, key: str, host_pool: Any, host_slot: int) -> bool:
        self.failpoint("read")
        pages = self._pages[pool]
        if key not in pages or self._fails_at("short read"):
            return False
        pages.move_to_end(key)
        self._copy("a prefetch", pool, ("disk", pages[key]), ("host", host_slot))
        return True

    def _write_page(self, pool: str, key: str, host_pool: Any, host_slot: int) -> bool:
        """As in the file backend, a page that is there already stays as it is."""
        if self._fails_at("write"):
            return False
        pages = self._pages[pool]
        if key not in pages:
            pages[key] = next(self._places) * self._parts[pool].page
            self._copy("a store", pool, ("host", host_slot), ("disk", pages[key]))
        pages.move_to_end(key)
        if len(pages) > self._capacity:
            pages.popitem(last=False)
        return True

    def _fails_at(self, point: str) -> bool:
        try:
            self.failpoint(point)
        except InjectedFault:
            return True
        return False

    def _copy(
        self, what: str, pool: str, source: tuple[Tier, int], target: tuple[Tier, int]
    ) -> None:
        part = self._parts[pool]
        copy = Copy(source[1], target[1], part.page, part.group, source[0], target[0])
        self._streams.device.copy(what, [copy], "the CPU", layers=part.layers).wait()


class PageHasher:
    """SGLang's hash of pages, which it would compile from C++. The Rust core has the same one."""

    @staticmethod
    def get_hash(
        words: Sequence[int],
        length: int,
        width: int,
        are_pairs: bool,  # noqa: FBT001
        digest: bytes | None,
        page: int | None,
    ) -> str | list[str]:
        """Chain SHA-256 over 32-bit ids. Under EAGLE, each position has the next one's too."""
        if are_pairs:
            words = [word for at in range(length) for word in words[at : at + 2]]
        ids, step = array("I", words[: length * width]), (page or length) * width
        digests = []
        for start in range(0, len(ids), step):
            digest = hashlib.sha256((digest or b"") + ids[start : start + step].tobytes()).digest()
            digests.append(digest.hex())
        return digests if page else digests[0]
