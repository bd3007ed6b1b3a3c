"""A prompt as vLLM's front end sends it to the engine core."""

from dataclasses import replace
from typing import Any

from vllm.v1.engine import EngineCoreRequest

from kvproof import Prompt
from kvproof.targets.engines.vllm import translate


def core_request(name: str, prompt: Prompt, max_tokens: int, arrival_time: float) -> Any:
    """Return the `EngineCoreRequest`. An item's number of tokens stands for its pixels."""
    media = [
        replace(item, data={"tokens": item.mm_position.length})
        for item in translate.media_of(prompt)
    ]
    return EngineCoreRequest(
        request_id=name,
        prompt_token_ids=list(prompt.tokens),
        mm_features=media or None,
        sampling_params=translate.sampling_params(max_tokens),
        pooling_params=None,
        arrival_time=arrival_time,
        lora_request=translate.lora_of(prompt.scope),
        cache_salt=prompt.scope.salt,
        data_parallel_rank=None,
        priority=-prompt.priority,  # In vLLM the lower number goes first.
    )
