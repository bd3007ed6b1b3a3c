"""Draw what a prompt has beside its tokens: extra ids and media."""

from msgspec.structs import replace

from kvproof.harness.cases.prompts import MediaData, PromptData
from kvproof.harness.search.choices import Choose, amount, pick, sometimes, tailed, usually
from kvproof.harness.search.names import Spelling

_ITEM_LENGTHS = (1, 1, 2, 3)
# A key of too few bits takes an id that is larger by one of these for the same.
_ID_STEPS = (2**8, 2**16, 2**24)
_IDS = 2**31


def with_extra_id(choose: Choose, prompt: PromptData, large: int = 0) -> PromptData:
    """Give a run of tokens one extra id, or take theirs away."""
    extra_ids = list(prompt.extra_ids or (0,) * len(prompt.tokens))
    start = choose(len(extra_ids))
    end = min(len(extra_ids), start + amount(choose, 3, large))
    if sometimes(choose, 8):
        extra_id = (extra_ids[start] + pick(choose, _ID_STEPS)) % _IDS
    else:
        extra_id = tailed(choose, 3, most=_IDS)
    extra_ids[start:end] = [extra_id] * (end - start)
    return replace(prompt, extra_ids=tuple(extra_ids) if any(extra_ids) else ())


def with_many_extra_ids(prompt: PromptData, runs: int) -> PromptData:
    """Cut the prompt into so many runs, each with an id of its own."""
    length = len(prompt.tokens)
    return replace(prompt, extra_ids=tuple(1 + at * runs // length for at in range(length)))


def with_media(
    choose: Choose, prompt: PromptData, spelling: Spelling, large: int = 0
) -> PromptData:
    """Place an item over the same tokens: a new one, an old one moved, or one in its stead."""
    items = list(prompt.media)
    removed = items.pop(choose(len(items))) if items and usually(choose, 4) else None
    if removed and usually(choose, 3):
        length = removed.length
    elif large or sometimes(choose, 16):
        length = amount(choose, 8, large)
    else:
        length = pick(choose, _ITEM_LENGTHS)
    if length <= len(prompt.tokens):
        if removed and removed.length == length and sometimes(choose, 3):
            offset = removed.offset
        else:
            offset = choose(len(prompt.tokens) - length + 1)
        new = MediaData(_digest(spelling, length, choose(2)), offset, length)
        items = [item for item in items if item.end <= new.offset or item.offset >= new.end]
        items.append(new)
    return replace(prompt, media=tuple(sorted(items, key=lambda item: item.offset)))


def with_many_media(
    choose: Choose, prompt: PromptData, spelling: Spelling, count: int
) -> PromptData:
    """Spread so many short items over the prompt."""
    stride = max(len(prompt.tokens) // count, 1)
    length = min(1 + choose(2), stride)
    offsets = range(0, len(prompt.tokens) - length + 1, stride)[:count]
    items = [MediaData(_digest(spelling, length, at), at, length) for at in offsets]
    return replace(prompt, media=tuple(items))


def _digest(spelling: Spelling, length: int, number: int) -> str:
    """An item's content sets its length, so no digest comes in two lengths."""
    return f"{length}-{spelling.name(number)}"
