"""Draw prompts."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from kvproof.harness.cases.prompts import DEFAULT_SCOPE, PromptData, ScopeData
from kvproof.harness.search import marks
from kvproof.harness.search.choices import (
    Choose,
    amount,
    pick,
    pick_many,
    sometimes,
    tailed,
    usually,
)
from kvproof.harness.search.names import Spelling
from kvproof.harness.search.shapes import Shape
from kvproof.reference.target import Rules
from kvproof.reference.vocabulary import STOP_TOKEN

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
_VOCABULARY_MAX = 150_000
# Every scope field draws on these, so a salt can equal an adapter, and "x" + "y" can equal "xy".
_SCOPE_VALUES = (None, "x", "y", "xy")
_PRIORITIES = 1_000_000
_RECENT_PROMPTS = 6
_GROWING_BLOCKS_MAX = 5
_NEAR_AN_EDGE = 3  # Tokens from a block's boundary.
_TAIL_TOKENS = 128


@dataclass(frozen=True)
class Palette:
    """What one case's prompts may use. A case that uses few features explores those in depth."""

    block_size: int
    shape: Shape
    alphabet: Sequence[int]
    vocabulary: range  # So many tokens that prompts drawn from it share nothing.
    spelling: Spelling
    scope_fields: tuple[str, ...]
    extra_ids: bool
    media: bool
    priorities: bool

    @classmethod
    def draw(cls, choose: Choose, rules: Rules, block_size: int, shape: Shape) -> "Palette":
        """Return some of the features that the rules allow, with those that the shape needs."""
        vocabulary = _vocabulary(rules)
        scope_fields: Sequence[str] = ()
        if rules.scope_fields and (shape.scopes or shape.name or sometimes(choose)):
            scope_fields = [name for name in rules.scope_fields if usually(choose, 4)]
            scope_fields = scope_fields or rules.scope_fields
        extra_ids = rules.extra_ids and sometimes(choose, 3)
        media = rules.media and sometimes(choose, 3)
        if shape.marks and not (extra_ids or media):
            extra_ids, media = rules.extra_ids, rules.media
        return cls(
            block_size,
            shape,
            _draw_alphabet(choose, rules, vocabulary),
            vocabulary,
            Spelling.draw(choose, shape.name),
            tuple(scope_fields),
            extra_ids,
            media,
            priorities=rules.priorities and sometimes(choose, 3),
        )

    def tokens(self, choose: Choose, count: int) -> tuple[int, ...]:
        """Return so many tokens of the alphabet."""
        return pick_many(choose, self.alphabet, count)

    def length(self, choose: Choose, blocks: int) -> int:
        """Return a length of mostly up to so many blocks and a token."""
        size = self.block_size
        usual = blocks * size + 1
        length = amount(choose, usual, most=max(2 * usual, _TAIL_TOKENS))
        if size > 2 * _NEAR_AN_EDGE and sometimes(choose):  # Chance alone seldom ends there.
            nearest_edge = round(length / size) * size
            return max(nearest_edge + choose(2 * _NEAR_AN_EDGE) - _NEAR_AN_EDGE, 1)
        return length

    def scope(self, choose: Choose, base: ScopeData) -> ScopeData:
        """Set one field, either on `base` or on the default scope."""
        if not self.scope_fields:
            return base
        field = pick(choose, self.scope_fields)
        number = amount(choose, len(_SCOPE_VALUES), self.shape.scopes) - 1
        return self.numbered_scope(base if sometimes(choose) else DEFAULT_SCOPE, field, number)

    def numbered_scope(self, base: ScopeData, field: str, number: int) -> ScopeData:
        """Give a field the value with this number. Number 0 is no value."""
        is_plain = self.spelling.style == "plain" and number < len(_SCOPE_VALUES)
        value = _SCOPE_VALUES[number] if is_plain or not number else self.spelling.name(number - 1)
        scope = replace(base, **{field: value})
        if scope.lora_weights and not scope.lora:  # Weights belong to an adapter.
            return replace(scope, lora="x")
        return scope

    def prompt(self, choose: Choose, history: Sequence[PromptData]) -> PromptData:
        """Mostly repeat, extend, branch from or nearly copy an earlier prompt."""
        if not history or sometimes(choose, 5):
            prompt = PromptData(self.tokens(choose, self.length(choose, blocks=3)))
        else:
            age = tailed(choose, min(len(history), _RECENT_PROMPTS), most=len(history))
            prompt = history[-1 - age]
            if sometimes(choose, 8):
                prompt = self._with_one_other_token(choose, prompt)
            elif sometimes(choose):
                prompt = self._with_new_tail(choose, prompt)
        if self.scope_fields and sometimes(choose):
            prompt = replace(prompt, scope=self.scope(choose, prompt.scope))
        if self.extra_ids and sometimes(choose, 3):
            prompt = marks.with_extra_id(choose, prompt, self.shape.marks)
        if self.media and sometimes(choose):
            prompt = marks.with_media(choose, prompt, self.spelling, self.shape.marks)
        return self._with_priority(choose, prompt)

    def fresh_prompt(self, choose: Choose, length: int) -> PromptData:
        """Return a prompt that shares no prefix with any other, but by chance."""
        prompt = PromptData(pick_many(choose, self.vocabulary, length))
        return self._with_priority(choose, prompt)

    def marked_prompt(self, choose: Choose, length: int) -> PromptData:
        """Return a prompt of the alphabet, with as many marks as the shape asks, or as long."""
        prompt, large = PromptData(self.tokens(choose, length)), self.shape.marks
        if large and self.extra_ids and sometimes(choose):
            prompt = marks.with_many_extra_ids(prompt, large)
        elif self.extra_ids:
            prompt = marks.with_extra_id(choose, prompt, large)
        if large and self.media and sometimes(choose):
            prompt = marks.with_many_media(choose, prompt, self.spelling, large)
        elif self.media:
            prompt = marks.with_media(choose, prompt, self.spelling, large)
        return replace(prompt, scope=self.scope(choose, DEFAULT_SCOPE))

    def twin(self, choose: Choose, prompt: PromptData) -> PromptData:
        """Return the prompt with one difference, anywhere: a token, an extra id or an item."""
        if self.extra_ids and sometimes(choose):
            return marks.with_extra_id(choose, prompt)
        if self.media and sometimes(choose):
            return marks.with_media(choose, prompt, self.spelling)
        return self._with_one_other_token(choose, prompt)

    def _with_one_other_token(self, choose: Choose, prompt: PromptData) -> PromptData:
        tokens, size = list(prompt.tokens), self.block_size
        at = choose(len(tokens))
        if sometimes(choose, 3):  # A block's first and last tokens are the likeliest to be lost.
            at = min(at - at % size + pick(choose, (0, size - 1)), len(tokens) - 1)
        other = pick(choose, self.alphabet)
        if other == tokens[at]:
            other = 2 if other == 1 else 1
        tokens[at] = other
        return replace(prompt, tokens=tuple(tokens))

    def _with_new_tail(self, choose: Choose, prompt: PromptData) -> PromptData:
        length = len(prompt.tokens)
        may_grow = length < _GROWING_BLOCKS_MAX * self.block_size or sometimes(choose, 4)
        kept = length if may_grow and sometimes(choose) else choose(length + 1)
        return prompt.spliced(kept, length, self.tokens(choose, self.length(choose, blocks=1)))

    def _with_priority(self, choose: Choose, prompt: PromptData) -> PromptData:
        if not self.priorities:
            return prompt
        return replace(prompt, priority=tailed(choose, max(self.shape.crowd, 3), _PRIORITIES))


def _vocabulary(rules: Rules) -> range:
    """Return the longer run of allowed ids on either side of the stop token."""
    end = min(rules.token_max, _VOCABULARY_MAX) + 1
    return max(range(1, min(STOP_TOKEN, end)), range(STOP_TOKEN + 1, end), key=len)


def _draw_alphabet(choose: Choose, rules: Rules, vocabulary: range) -> Sequence[int]:
    edges = [pair for pair in TOKEN_EDGES if max(pair) <= rules.token_max]
    if edges and sometimes(choose, 8):
        return pick(choose, edges)
    return vocabulary if sometimes(choose, 8) else pick(choose, _SMALL_ALPHABETS)
