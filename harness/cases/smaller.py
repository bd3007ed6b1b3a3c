"""Ways to make numbers and prompts smaller, in the order in which the shrinker tries them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from kvproof.harness.cases.prompts import DEFAULT_SCOPE, PromptData, ScopeData, Tokens

PromptChange = Callable[[PromptData], PromptData]

_COUNTED_DOWN_MAX = 16
_CUT_POSITIONS_MAX = 64
_PLAIN_VALUE_LENGTH_MAX = 2
_OTHER_TOKEN = 3  # Shrinking recodes all others to 1 or 2.


def smaller_numbers(number: int) -> list[int]:
    """Large numbers only halve, which is quick, and keeps a case well clear of its threshold."""
    candidates = [number // 2]
    if number <= _COUNTED_DOWN_MAX:
        candidates.append(number - 1)
    return [candidate for candidate in candidates if candidate > 0]


def smaller_sizes(size: int) -> list[int]:
    """A pool or a window that cannot halve may still lose a part."""
    if size <= _COUNTED_DOWN_MAX:
        return smaller_numbers(size)
    return [size - size // part for part in (2, 4, 16)]


def halvings(length: int) -> list[int]:
    """Return half the length, a quarter and so on, down to 2."""
    return [length >> shift for shift in range(1, length.bit_length() - 1)]


def shorter_tokens(tokens: Tokens) -> list[Tokens]:
    """A long run loses a part of its end, and a short one any one token."""
    if len(tokens) > _COUNTED_DOWN_MAX:
        return [tokens[:length] for length in (1, *smaller_sizes(len(tokens)), len(tokens) - 1)]
    return [tokens[:at] + tokens[at + 1 :] for at in range(len(tokens)) if len(tokens) > 1]


def prompt_changes(prompts: Sequence[PromptData], block_size: int) -> Iterator[PromptChange]:
    """Yield changes that may simplify these prompts. Each can be applied to any of them."""
    yield partial(replace, scope=DEFAULT_SCOPE)
    yield partial(replace, extra_ids=())
    yield partial(replace, media=())
    yield partial(replace, priority=0)
    yield _told_apart_by_tokens
    for name in ScopeData.__struct_fields__:
        yield partial(_without_scope_field, name=name)
    yield from _scope_renamings(prompts)

    most_items = max((len(prompt.media) for prompt in prompts), default=0)
    for count in (*halvings(most_items), 1):
        for start in range(0, most_items, count):
            yield partial(_without_media_items, start=start, count=count)

    yield from _cuts(max((len(prompt.tokens) for prompt in prompts), default=0), block_size)
    yield from _recodings(prompts)


def reblocked(prompt: PromptData, old_size: int, new_size: int) -> PromptData:
    """Cut each block down to a smaller block size, keeping its start."""
    for start in reversed(range(new_size, len(prompt.tokens), old_size)):
        block_end = start - new_size + old_size
        prompt = prompt.spliced(start, min(block_end, len(prompt.tokens)))
    return prompt


def _scope_renamings(prompts: Sequence[PromptData]) -> Iterator[PromptChange]:
    """Give long values short names, or else take the same part out of the middle of each."""
    values = {value for prompt in prompts for value in prompt.scope.build() if value}
    if max(map(len, values), default=0) <= _PLAIN_VALUE_LENGTH_MAX:
        return
    short_names = {value: f"{number:x}" for number, value in enumerate(sorted(values))}
    yield partial(_with_scope_values, new=short_names)
    for count in (*halvings(max(map(len, values))), 1):
        shortened = {value: _without_middle(value, count) for value in values}
        yield partial(_with_scope_values, new=shortened)


def _without_middle(text: str, count: int) -> str:
    start = (len(text) - count) // 2
    return text[:start] + text[start + count :] if start > 0 else text


def _with_scope_values(prompt: PromptData, new: Mapping[str, str]) -> PromptData:
    values = [new[value] if value else value for value in prompt.scope.build()]
    return replace(prompt, scope=ScopeData(*values))


def _cuts(longest: int, block_size: int) -> Iterator[PromptChange]:
    """Cut out long runs of whole blocks, then single blocks, and then single positions."""
    runs = [blocks * block_size for blocks in halvings(longest // block_size)]
    for count in dict.fromkeys((*runs, block_size, *halvings(block_size), 1)):
        starts = range(0, longest, count)[:_CUT_POSITIONS_MAX]
        for start in reversed(starts):
            yield partial(_without_positions, start=start, count=count)


def _recodings(prompts: Sequence[PromptData]) -> Iterator[PromptChange]:
    """Turn tokens into ones and twos, and give those that must differ the smallest ids."""
    tokens = sorted({token for prompt in prompts for token in prompt.tokens} - {1})
    for count in (len(tokens) or 1, *halvings(len(tokens))):
        for start in range(0, len(tokens), count)[:_CUT_POSITIONS_MAX]:
            yield partial(_recoded, new=dict.fromkeys(tokens[start : start + count], 1))
    if tokens and tokens[-1] > len(tokens) + 1:
        yield partial(_recoded, new={token: rank for rank, token in enumerate(tokens, 2)})
    for token in tokens[:_CUT_POSITIONS_MAX]:
        yield partial(_recoded, new={token: 1})
        if token != 2:
            yield partial(_recoded, new={token: 2})
    longest = max((len(prompt.tokens) for prompt in prompts), default=0)
    if longest > _COUNTED_DOWN_MAX:  # Long twins read best when all else in them is ones.
        for count in halvings(longest):
            for start in range(0, longest, count)[:_CUT_POSITIONS_MAX]:
                yield partial(_with_ones, start=start, count=count)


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


def _without_media_items(prompt: PromptData, start: int, count: int) -> PromptData:
    return replace(prompt, media=prompt.media[:start] + prompt.media[start + count :])


def _without_positions(prompt: PromptData, start: int, count: int) -> PromptData:
    end = min(start + count, len(prompt.tokens))
    cuts_some_but_not_all = 0 < end - start < len(prompt.tokens)
    return prompt.spliced(start, end) if cuts_some_but_not_all else prompt


def _recoded(prompt: PromptData, new: Mapping[int, int]) -> PromptData:
    return replace(prompt, tokens=tuple(new.get(token, token) for token in prompt.tokens))


def _with_ones(prompt: PromptData, start: int, count: int) -> PromptData:
    tokens, end = prompt.tokens, start + count
    return replace(prompt, tokens=tokens[:start] + (1,) * len(tokens[start:end]) + tokens[end:])
