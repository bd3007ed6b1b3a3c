"""Draw configs and prompts from `choose(n)`, which returns a number below `n`. Zero is simplest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from msgspec.structs import replace

from kvproof.harness.cases.case import Contract
from kvproof.harness.cases.configs import block_sizes
from kvproof.harness.cases.profile import Profile
from kvproof.harness.cases.prompts import MediaData, PromptData, ScopeData
from kvproof.reference.vocabulary import Config, Group, GroupKind

T = TypeVar("T")
Choose = Callable[[int], int]

# Every scope field draws on these, so a salt can equal an adapter, and "x" + "y" can equal "xy".
NAMES = (None, "x", "y", "xy")
MEDIA_LENGTHS = {"i": 1, "j": 1, "k": 2, "l": 3}
TOKEN_EDGES = (
    (0, 2**8),
    (0, 2**16),
    (2**8 - 1, 2**16 - 1),
    (2**16 - 1, 2**31 - 1),
    (0, 2**31),
    (2**31 - 1, 2**32 - 1),
)


def pick(choose: Choose, options: Sequence[T]) -> T:
    return options[choose(len(options))] if len(options) > 1 else options[0]


def sometimes(choose: Choose, allowed: object, one_in: int = 2) -> bool:
    return bool(allowed) and choose(one_in) == one_in - 1


def draw_config(choose: Choose, profile: Profile, contract: Contract) -> Config:
    rules = profile.rules
    if contract == "tree":
        return Config(pick(choose, rules.block_sizes), 1)
    layout = pick(choose, rules.layouts) if choose(3) else rules.layouts[0]
    size = pick(choose, block_sizes(rules, layout))
    has_tiers = sometimes(choose, rules.lower_tiers)
    lower = {tier: pick(choose, (2, 4, 8, 0)) for tier in rules.lower_tiers if has_tiers}
    # Most pools are small enough to evict. The large one is where hits are owed.
    blocks = pick(choose, (4, 3, 6, 8) if has_tiers else (4, 2, 3, 6, 8, 12, 40, 40))
    return Config(
        size,
        blocks + rules.headroom_blocks,
        tuple(_draw_group(choose, profile, kind, size) for kind in layout),
        lower.get("host", 0),
        lower.get("disk", 0),
        partial_reuse=sometimes(choose, rules.partial_reuse),
        events=sometimes(choose, "events" in profile.capabilities[contract], 3),
        options={name: pick(choose, values) for name, values in rules.options.items()},
    )


def _draw_group(choose: Choose, profile: Profile, kind: GroupKind, size: int) -> Group:
    if kind == "window":
        sinks = 1 + choose(size + 1) if sometimes(choose, profile.rules.sinks) else 0
        return Group(kind, window=2 + choose(2 * size), sinks=sinks)
    if kind == "state" and choose(2):
        rules = profile.rules
        return Group(kind, num_blocks=rules.states_per_request + rules.headroom_blocks + choose(6))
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
    def draw(cls, choose: Choose, profile: Profile, config: Config) -> "Palette":
        rules = profile.rules
        edges = [pair for pair in TOKEN_EDGES if max(pair) <= rules.token_max]
        alphabet = pick(choose, edges if sometimes(choose, edges, 8) else ((1, 2), (1, 2, 3), (1,)))
        scoped = sometimes(choose, rules.scope_fields)
        return cls(
            config.block_size,
            alphabet,
            tuple(name for name in rules.scope_fields if scoped and choose(4)),
            sometimes(choose, rules.extra_ids, 3),
            sometimes(choose, rules.media, 3),
            sometimes(choose, rules.priorities, 3),
        )

    def tokens(self, choose: Choose, most: int) -> tuple[int, ...]:
        return tuple([pick(choose, self.alphabet) for _ in range(1 + choose(most))])

    def scope(self, choose: Choose, base: ScopeData) -> ScopeData:
        """Set one field, either on `base` or on the default scope."""
        if not self.scope_fields:
            return base
        changes = {pick(choose, self.scope_fields): pick(choose, NAMES)}
        scope = replace(base if choose(2) else ScopeData(), **changes)
        # Weights belong to an adapter, so they need its name.
        return scope if scope.lora or not scope.lora_weights else replace(scope, lora="x")

    def prompt(self, choose: Choose, history: Sequence[PromptData]) -> PromptData:
        """Mostly repeat, extend or branch from an earlier prompt."""
        size = self.block_size
        if not history or sometimes(choose, True, 5):
            prompt = PromptData(self.tokens(choose, 3 * size + 1))
        else:
            prompt = history[-1 - choose(min(len(history), 6))]
            length = len(prompt.tokens)
            if choose(2):
                keep = length if length < 5 * size and choose(2) else choose(length + 1)
                prompt = prompt.spliced(keep, length, self.tokens(choose, size + 1))
        if sometimes(choose, self.scope_fields):
            prompt = replace(prompt, scope=self.scope(choose, prompt.scope))
        if sometimes(choose, self.extra_ids, 3):
            prompt = _with_extra_id(choose, prompt)
        if sometimes(choose, self.media):
            prompt = _with_media(choose, prompt)
        return replace(prompt, priority=choose(3)) if self.priorities else prompt


def _with_extra_id(choose: Choose, prompt: PromptData) -> PromptData:
    extra_ids = list(prompt.extra_ids or (0,) * len(prompt.tokens))
    start = choose(len(extra_ids))
    end = min(len(extra_ids), start + 1 + choose(3))
    extra_ids[start:end] = [choose(3)] * (end - start)
    return replace(prompt, extra_ids=tuple(extra_ids) if any(extra_ids) else ())


def _with_media(choose: Choose, prompt: PromptData) -> PromptData:
    """Place an item over the same tokens: a new one, or an old one at another offset."""
    kept = list(prompt.media)
    old = kept.pop(choose(len(kept))) if kept and choose(4) else None
    digest = old.digest if old and choose(2) else pick(choose, tuple(MEDIA_LENGTHS))
    length = MEDIA_LENGTHS[digest]
    if length <= len(prompt.tokens):
        offset = choose(len(prompt.tokens) - length + 1)
        kept = [m for m in kept if m.offset + m.length <= offset or m.offset >= offset + length]
        kept.append(MediaData(digest, offset, length))
    return replace(prompt, media=tuple(sorted(kept, key=lambda item: item.offset)))
