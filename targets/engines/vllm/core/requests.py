"""A prompt as vLLM's front end sends it to the engine core."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any

from vllm.v1.engine import EngineCoreRequest

from kvproof import Prompt
from kvproof.targets.engines.vllm import translate

_LIMIT_OF_A_FLAG = {"loads_half": "max_load_tokens", "offloads_half": "max_offload_tokens"}


def core_request(
    name: str, prompt: Prompt, max_tokens: int, arrival_time: float, flags: Sequence[str]
) -> Any:
    """Return the `EngineCoreRequest`. An item's number of tokens stands for its pixels."""
    media = [
        replace(item, data={"tokens": item.mm_position.length})
        for item in translate.media_of(prompt)
    ]
    sampling = copy(translate.sampling_params(max_tokens))  # That one is shared.
    sampling.skip_reading_prefix_cache = "skips_cache" in flags
    if limits := [_LIMIT_OF_A_FLAG[flag] for flag in flags if flag in _LIMIT_OF_A_FLAG]:
        sampling.extra_args = {"kv_transfer_params": dict.fromkeys(limits, len(prompt.tokens) // 2)}
    return EngineCoreRequest(
        request_id=name,
        prompt_token_ids=list(prompt.tokens),
        mm_features=media or None,
        sampling_params=sampling,
        pooling_params=None,
        arrival_time=arrival_time,
        lora_request=translate.lora_of(prompt.scope),
        cache_salt=prompt.scope.salt,
        data_parallel_rank=None,
        priority=-prompt.priority,  # In vLLM the lower number goes first.
    )
