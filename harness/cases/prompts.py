"""Prompts as frozen data. The field names here are part of the case file's format."""

from typing import Annotated

from msgspec import Meta, Struct

from kvproof.harness.cases.wording import describe_scope, describe_symbols
from kvproof.reference.vocabulary import Media, Prompt, Scope, Symbols

Token = Annotated[int, Meta(ge=0, le=2**32 - 1)]
Tokens = Annotated[tuple[Token, ...], Meta(min_length=1, max_length=1_000_000)]
Count = Annotated[int, Meta(ge=0, le=1_000_000)]
Positive = Annotated[int, Meta(ge=1, le=1_000_000)]


class ScopeData(Struct, frozen=True, omit_defaults=True):
    """A `Scope`, as a case stores it."""

    lora: str | None = None
    lora_weights: str | None = None
    salt: str | None = None
    extra_key: str | None = None

    def build(self) -> Scope:
        """Return the scope that a target is given."""
        return Scope(self.lora, self.lora_weights, self.salt, self.extra_key)


DEFAULT_SCOPE = ScopeData()


class MediaData(Struct, frozen=True):
    """A `Media` item, as a case stores it."""

    digest: str
    offset: Count
    length: Positive

    @property
    def end(self) -> int:
        """The first position after the item."""
        return self.offset + self.length


class PromptData(Struct, frozen=True, omit_defaults=True):
    """A `Prompt`, as a case stores it."""

    tokens: Tokens
    scope: ScopeData = DEFAULT_SCOPE
    extra_ids: tuple[Token, ...] = ()
    media: tuple[MediaData, ...] = ()
    priority: Count = 0

    def __post_init__(self) -> None:
        if self.extra_ids and len(self.extra_ids) != len(self.tokens):
            raise ValueError("extra_ids needs one id for each token")
        previous_end = 0
        for item in self.media:
            if item.offset < previous_end or item.end > len(self.tokens):
                raise ValueError("media must be in order, inside the prompt and not overlapping")
            previous_end = item.end

    def build(self) -> Prompt:
        """Return a prompt of fresh lists, which a target may keep or change."""
        media = [Media(item.digest, item.offset, item.length) for item in self.media]
        scope = self.scope.build()
        return Prompt(list(self.tokens), scope, list(self.extra_ids), media, self.priority)

    def symbols(self) -> Symbols:
        """Return everything that the model sees at each position."""
        return self.build().symbols() if self.extra_ids or self.media else self.tokens

    def describe(self) -> str:
        """Say the prompt in words, leaving out what has its default."""
        text = describe_symbols(self.symbols())
        if self.scope != DEFAULT_SCOPE:
            text += f" with {describe_scope(self.scope.build())}"
        if self.priority:
            text += f" at priority {self.priority}"
        return text

    def spliced(self, start: int, end: int, tokens: tuple[int, ...] = ()) -> "PromptData":
        """Replace some positions with plain tokens. A media item that they touch goes whole."""
        extra_ids = self.extra_ids[:start] + (0,) * len(tokens) + self.extra_ids[end:]
        shift = len(tokens) - (end - start)
        media = []
        for item in self.media:
            if item.end <= start:
                media.append(item)
            elif item.offset >= end:
                media.append(MediaData(item.digest, item.offset + shift, item.length))
        return PromptData(
            self.tokens[:start] + tokens + self.tokens[end:],
            self.scope,
            extra_ids if any(extra_ids) else (),
            tuple(media),
            self.priority,
        )

    def followed_by(self, tokens: tuple[int, ...]) -> "PromptData":
        """Return the prompt with plain tokens added at its end."""
        return self.spliced(len(self.tokens), len(self.tokens), tokens)

    def padded(self, token: int, block_size: int) -> "PromptData":
        """Return the prompt with its last block filled up with `token`."""
        missing = -len(self.tokens) % block_size
        return self.followed_by((token,) * missing)
