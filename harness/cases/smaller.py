"""Ways to make numbers and prompts smaller, in the order in which the shrinker tries them."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from kvproof.harness.cases.prompts import DEFAULT_SCOPE, PromptData, ScopeData

PromptChange = Callable[[PromptData], PromptData]

_COUNTED_DOWN_MAX = 16
_CUT_POSITIONS_MAX = 64
_OTHER_TOKEN = 3  # Shrinking recodes all others to 1 or 2.


def smaller_numbers(number: int) -> list[int]:
    """Large numbers only halve, which is quick, and keeps a case well clear of its threshold."""
    candidates = [number // 2]
    if number <= _COUNTED_DOWN_MAX:
        candidates.append(number - 1)
    return [candidate for candidate in candidates if candidate > 0]


def prompt_changes(prompts: Sequence[PromptData], block_size: int) -> Iterator[PromptChange]:
    """Yield changes that may simplify these prompts. Each can be applied to any of them."""
    yield partial(replace, scope=DEFAULT_SCOPE)
    yield partial(replace, extra_ids=())
    yield partial(replace, media=())
    yield partial(replace, priority=0)
    yield _told_apart_by_tokens
    for name in ScopeData.__struct_fields__:
        yield partial(_without_scope_field, name=name)

    most_items = max((len(prompt.media) for prompt in prompts), default=0)
    for index in range(most_items):
        yield partial(_without_media_item, index=index)

    longest = max((len(prompt.tokens) for prompt in prompts), default=0)
    for count in sorted({block_size, 1}, reverse=True):
        for start in reversed(range(0, min(longest, _CUT_POSITIONS_MAX), count)):
            yield partial(_without_positions, start=start, count=count)

    tokens = {token for prompt in prompts for token in prompt.tokens}
    for token in sorted(tokens - {1}):
        yield partial(_recoded, old=token, new=1)
        if token != 2:
            yield partial(_recoded, old=token, new=2)


def reblocked(prompt: PromptData, old_size: int, new_size: int) -> PromptData:
    """Cut each block down to a smaller block size, keeping its start."""
    for start in reversed(range(new_size, len(prompt.tokens), old_size)):
        block_end = start - new_size + old_size
        prompt = prompt.spliced(start, min(block_end, len(prompt.tokens)))
    return prompt


def _told_apart_by_tokens(prompt: PromptData) -> PromptData:
    """A scope or a mark that only tells two prompts apart would name the wrong cause."""
    if prompt == PromptData(prompt.tokens, priority=prompt.priority):
        return prompt
    return PromptData((_OTHER_TOKEN,) * len(prompt.tokens), priority=prompt.priority)


def _without_scope_field(prompt: PromptData, name: str) -> PromptData:
    scope = replace(prompt.scope, **{name: None})
    if name == "lora":  # Weights belong to an adapter, and go with it.
        scope = replace(scope, lora_weights=None)
    return replace(prompt, scope=scope)


def _without_media_item(prompt: PromptData, index: int) -> PromptData:
    return replace(prompt, media=prompt.media[:index] + prompt.media[index + 1 :])


def _without_positions(prompt: PromptData, start: int, count: int) -> PromptData:
    end = min(start + count, len(prompt.tokens))
    cuts_some_but_not_all = 0 < end - start < len(prompt.tokens)
    return prompt.spliced(start, end) if cuts_some_but_not_all else prompt


def _recoded(prompt: PromptData, old: int, new: int) -> PromptData:
    return replace(prompt, tokens=tuple(new if token == old else token for token in prompt.tokens))
