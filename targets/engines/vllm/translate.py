"""Between kvproof's vocabulary and vLLM's requests, blocks and events."""

import zlib
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import Any

from vllm.distributed.kv_events import BlockRemoved, BlockStored
from vllm.lora.request import LoRARequest
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
from vllm.sampling_params import SamplingParams
from vllm.utils.hashing import sha256
from vllm.v1.core import kv_cache_utils
from vllm.v1.request import Request

from kvproof import (
    NO_SLOT,
    STOP_TOKEN,
    Cleared,
    Counters,
    Entry,
    Group,
    Prompt,
    Removed,
    Scope,
    Stored,
)

_NULL_BLOCK = 0  # In a block table, it stands for a block that the request does not have.

kv_cache_utils.init_none_hash(sha256)


@cache
def sampling_params(max_tokens: int) -> Any:
    """Return what ends a request: the stop token, or so many tokens."""
    return SamplingParams(max_tokens=max_tokens, stop_token_ids=[STOP_TOKEN])


def lora_of(scope: Scope) -> Any:
    """Return the scope's `LoRARequest`, or None."""
    if scope.lora is None:
        return None
    path = f"/adapters/{scope.lora_weights or ''}"
    lora_id = 1 + zlib.crc32(ascii((scope.lora, path)).encode())  # An id must be positive.
    return LoRARequest(lora_name=scope.lora, lora_int_id=lora_id, lora_path=path)


def media_of(prompt: Prompt) -> list[Any]:
    """Return a `MultiModalFeatureSpec` for each item, with no data."""
    return [
        MultiModalFeatureSpec(
            data=None,
            modality="image",
            identifier=item.digest,
            mm_position=PlaceholderRange(offset=item.offset, length=item.length),
        )
        for item in prompt.media
    ]


def make_request(
    name: str, prompt: Prompt, block_size: int, max_tokens: int, **extra: object
) -> Any:
    """Return vLLM's `Request` for a prompt. `extra` goes to its constructor."""
    return Request(
        request_id=name,
        prompt_token_ids=prompt.tokens,
        sampling_params=sampling_params(max_tokens),
        pooling_params=None,
        mm_features=media_of(prompt) or None,
        lora_request=lora_of(prompt.scope),
        cache_salt=prompt.scope.salt,
        priority=-prompt.priority,  # In vLLM the lower number goes first.
        block_hasher=kv_cache_utils.get_request_block_hasher(block_size, sha256),
        **extra,
    )


def require(owner: object, name: str) -> None:
    """Raise `AttributeError` unless one of vLLM's objects or classes has this field."""
    getattr(owner, name)


def update(request: Any, **fields: object) -> None:
    """Set fields that a request has. Plain assignment would hide that a release renamed one."""
    for name, value in fields.items():
        require(request, name)
        setattr(request, name, value)


def slots_of(blocks: Sequence[int], group: Group, size: int, start: int, end: int) -> list[int]:
    """Follow the model runner, which keeps a state in the block where its last token falls."""
    if group.kind != "state":
        return [
            NO_SLOT if block == _NULL_BLOCK else block * size + offset
            for block in blocks
            for offset in range(size)
        ]
    slots = [NO_SLOT] * end
    for position in (start - 1, end - 1):  # The state that the step reads, and the one it writes.
        index = position // size
        if 0 <= index < len(blocks) and blocks[index] != _NULL_BLOCK:
            slots[position] = blocks[index] * size
    return slots


def counters_of(pool: Any) -> dict[str, Counters]:
    """vLLM's free count takes in cached blocks. The others are counted apart from it."""
    held = shared = cached = 0
    for block in pool.blocks[_NULL_BLOCK + 1 :]:
        if block.block_hash is None:
            held += block.ref_cnt > 0
        elif block.ref_cnt > 0:
            shared += 1
        else:
            cached += 1
    capacity = pool.num_gpu_blocks - 1  # Without the null block.
    free = pool.get_num_free_blocks() - cached
    return {"device": Counters(capacity, free, held, shared, cached)}


@lru_cache(maxsize=2**14)  # vLLM reads its environment for each one.
def as_in_events(block_hash: bytes) -> bytes | int:
    """Return a hash as vLLM's events give it."""
    key: bytes | int = kv_cache_utils.maybe_convert_block_hash(block_hash)
    return key


def entries_of(pool: Any, *, with_groups: bool) -> Iterator[Entry]:
    """List the pool's reusable blocks, under the keys that its events use."""
    for block in pool.blocks:
        if block.block_hash is not None:
            key = as_in_events(kv_cache_utils.get_block_hash(block.block_hash))
            group = kv_cache_utils.get_group_id(block.block_hash) if with_groups else 0
            yield Entry(key, group)


def events_of(event: Any) -> list[Stored | Removed | Cleared]:
    """Split one of vLLM's events, which may cover many blocks, into one for each block."""
    group = getattr(event, "group_idx", 0)
    if isinstance(event, BlockRemoved):
        return [Removed(Entry(key, group)) for key in event.block_hashes]
    if not isinstance(event, BlockStored):
        return [Cleared()]
    size, parents = event.block_size, [event.parent_block_hash, *event.block_hashes]
    if len(event.token_ids) != size * len(event.block_hashes):
        # Blocks that were left out leave no way to tell which tokens and parent go with a key.
        return [Stored(Entry(key, group), None, ()) for key in event.block_hashes]
    return [
        Stored(Entry(key, group), parents[i], tuple(event.token_ids[i * size : (i + 1) * size]))
        for i, key in enumerate(event.block_hashes)
    ]
