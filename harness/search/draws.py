"""Draw configs and prompts from `choose(n)`, which returns a number below `n`. Zero is simplest.

A seed stands for the order of the calls to `choose`, so a change in that order changes every run.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from msgspec.structs import replace

from kvproof.harness.cases.case import Contract
from kvproof.harness.cases.configs import block_sizes
from kvproof.harness.cases.profile import Profile
from kvproof.harness.cases.prompts import DEFAULT_SCOPE, MediaData, PromptData, ScopeData
from kvproof.reference.target import Rules
from kvproof.reference.vocabulary import Config, Group, GroupKind

T = TypeVar("T")
Choose = Callable[[int], int]

TOKEN_EDGES = (
    (0, 2**8),
    (0, 2**16),
    (2**8 - 1, 2**16 - 1),
    (2**16 - 1, 2**31 - 1),
    (0, 2**31),
    (2**31 - 1, 2**32 - 1),
)
"""Pairs of token ids that a key of too few bits would confuse."""

_SMALL_ALPHABETS = ((1, 2), (1, 2, 3), (1,))
# Every scope field draws on these, so a salt can equal an adapter, and "x" + "y" can equal "xy".
_SCOPE_VALUES = (None, "x", "y", "xy")
_MEDIA_LENGTHS = {"i": 1, "j": 1, "k": 2, "l": 3}
# Most pools are small enough to evict. The large one is where hits are owed.
_POOL_BLOCKS = (4, 2, 3, 6, 8, 12, 40, 40)
_POOL_BLOCKS_ABOVE_TIERS = (4, 3, 6, 8)
_TIER_BLOCKS = (2, 4, 8, 0)
_RECENT_PROMPTS = 6
_GROWING_BLOCKS_MAX = 5


def pick(choose: Choose, options: Sequence[T]) -> T:
    """Return one of the options. The first is the simplest."""
    return options[choose(len(options))] if len(options) > 1 else options[0]


def sometimes(choose: Choose, one_in: int = 2) -> bool:
    """Return True once in so many times. False is the simpler answer."""
    return choose(one_in) == one_in - 1


def usually(choose: Choose, except_one_in: int) -> bool:
    """Return False once in so many times. False is the simpler answer."""
    return choose(except_one_in) > 0


def draw_config(choose: Choose, profile: Profile, contract: Contract) -> Config:
    """Return a config that the target supports."""
    rules = profile.rules
    if contract == "tree":
        return Config(pick(choose, rules.block_sizes), num_blocks=1)
    layout = pick(choose, rules.layouts) if usually(choose, 3) else rules.layouts[0]
    size = pick(choose, block_sizes(rules, layout))
    tiers = {}
    if rules.lower_tiers and sometimes(choose):
        tiers = {tier: pick(choose, _TIER_BLOCKS) for tier in rules.lower_tiers}
    usable_blocks = pick(choose, _POOL_BLOCKS_ABOVE_TIERS if tiers else _POOL_BLOCKS)
    return Config(
        block_size=size,
        num_blocks=usable_blocks + rules.headroom_blocks,
        groups=tuple(_draw_group(choose, rules, kind, size) for kind in layout),
        host_blocks=tiers.get("host", 0),
        disk_blocks=tiers.get("disk", 0),
        partial_reuse=rules.partial_reuse and sometimes(choose),
        events="events" in profile.capabilities[contract] and sometimes(choose, 3),
        options={name: pick(choose, values) for name, values in rules.options.items()},
    )


def _draw_group(choose: Choose, rules: Rules, kind: GroupKind, block_size: int) -> Group:
    if kind == "window":
        sinks = 1 + choose(block_size + 1) if rules.sinks and sometimes(choose) else 0
        return Group(kind, window=2 + choose(2 * block_size), sinks=sinks)
    if kind == "state" and sometimes(choose):
        enough_for_one = rules.states_per_request + rules.headroom_blocks
        return Group(kind, num_blocks=enough_for_one + choose(6))
    return Group(kind)


@dataclass(frozen=True)
class Palette:
    """What one case's prompts may use. A case that uses few features explores those in depth."""

    block_size: int
    alphabet: tuple[int, ...]
    scope_fields: tuple[str, ...]
    extra_ids: bool
    media: bool
    priorities: bool

    @classmethod
    def draw(cls, choose: Choose, rules: Rules, block_size: int) -> "Palette":
        """Return some of the features that the rules allow."""
        edges = [pair for pair in TOKEN_EDGES if max(pair) <= rules.token_max]
        uses_edges = bool(edges) and sometimes(choose, 8)
        alphabet = pick(choose, edges if uses_edges else _SMALL_ALPHABETS)
        scope_fields = []
        if rules.scope_fields and sometimes(choose):
            scope_fields = [name for name in rules.scope_fields if usually(choose, 4)]
        return cls(
            block_size,
            alphabet,
            tuple(scope_fields),
            extra_ids=rules.extra_ids and sometimes(choose, 3),
            media=rules.media and sometimes(choose, 3),
            priorities=rules.priorities and sometimes(choose, 3),
        )

    def tokens(self, choose: Choose, most: int) -> tuple[int, ...]:
        """Return from one to `most` tokens."""
        count = 1 + choose(most)
        return tuple([pick(choose, self.alphabet) for _ in range(count)])

    def scope(self, choose: Choose, base: ScopeData) -> ScopeData:
        """Set one field, either on `base` or on the default scope."""
        if not self.scope_fields:
            return base
        name = pick(choose, self.scope_fields)
        value = pick(choose, _SCOPE_VALUES)
        scope = replace(base if sometimes(choose) else DEFAULT_SCOPE, **{name: value})
        if scope.lora_weights and not scope.lora:  # Weights belong to an adapter.
            return replace(scope, lora="x")
        return scope

    def prompt(self, choose: Choose, history: Sequence[PromptData]) -> PromptData:
        """Mostly repeat, extend or branch from an earlier prompt."""
        if not history or sometimes(choose, 5):
            prompt = PromptData(self.tokens(choose, 3 * self.block_size + 1))
        else:
            age = choose(min(len(history), _RECENT_PROMPTS))
            prompt = history[-1 - age]
            if sometimes(choose):
                prompt = self._with_new_tail(choose, prompt)
        if self.scope_fields and sometimes(choose):
            prompt = replace(prompt, scope=self.scope(choose, prompt.scope))
        if self.extra_ids and sometimes(choose, 3):
            prompt = _with_extra_id(choose, prompt)
        if self.media and sometimes(choose):
            prompt = _with_media(choose, prompt)
        if self.priorities:
            prompt = replace(prompt, priority=choose(3))
        return prompt

    def _with_new_tail(self, choose: Choose, prompt: PromptData) -> PromptData:
        length = len(prompt.tokens)
        keeps_all = length < _GROWING_BLOCKS_MAX * self.block_size and sometimes(choose)
        kept = length if keeps_all else choose(length + 1)
        return prompt.spliced(kept, length, self.tokens(choose, self.block_size + 1))


def _with_extra_id(choose: Choose, prompt: PromptData) -> PromptData:
    """Give a short run of tokens one extra id, or take theirs away."""
    extra_ids = list(prompt.extra_ids or (0,) * len(prompt.tokens))
    start = choose(len(extra_ids))
    end = min(len(extra_ids), start + 1 + choose(3))
    extra_ids[start:end] = [choose(3)] * (end - start)
    return replace(prompt, extra_ids=tuple(extra_ids) if any(extra_ids) else ())


def _with_media(choose: Choose, prompt: PromptData) -> PromptData:
    """Place an item over the same tokens: a new one, or an old one at another offset."""
    items = list(prompt.media)
    removed = items.pop(choose(len(items))) if items and usually(choose, 4) else None
    if removed and sometimes(choose):
        digest = removed.digest
    else:
        digest = pick(choose, tuple(_MEDIA_LENGTHS))
    length = _MEDIA_LENGTHS[digest]
    if length <= len(prompt.tokens):
        new = MediaData(digest, choose(len(prompt.tokens) - length + 1), length)
        items = [item for item in items if item.end <= new.offset or item.offset >= new.end]
        items.append(new)
    return replace(prompt, media=tuple(sorted(items, key=lambda item: item.offset)))
