"""Prompts as frozen data. The field names here are part of the case file's format."""

from typing import Annotated

from msgspec import Meta, Struct

from kvproof.reference.vocabulary import Media, Prompt, Scope

Token = Annotated[int, Meta(ge=0, le=2**32 - 1)]
Tokens = Annotated[tuple[Token, ...], Meta(min_length=1, max_length=1_000_000)]
Count = Annotated[int, Meta(ge=0, le=1_000_000)]
Positive = Annotated[int, Meta(ge=1, le=1_000_000)]


class ScopeData(Struct, frozen=True, omit_defaults=True):
    lora: str | None = None
    lora_weights: str | None = None
    salt: str | None = None
    extra_key: str | None = None

    def build(self) -> Scope:
        return Scope(self.lora, self.lora_weights, self.salt, self.extra_key)


class MediaData(Struct, frozen=True):
    digest: str
    offset: Count
    length: Positive


class PromptData(Struct, frozen=True, omit_defaults=True):
    tokens: Tokens
    scope: ScopeData = ScopeData()
    extra_ids: tuple[Token, ...] = ()
    media: tuple[MediaData, ...] = ()
    priority: Count = 0

    def __post_init__(self) -> None:
        if self.extra_ids and len(self.extra_ids) != len(self.tokens):
            raise ValueError("extra_ids needs one id for each token")
        end = 0
        for item in self.media:
            if item.offset < end or item.offset + item.length > len(self.tokens):
                raise ValueError("media must be in order, inside the prompt and not overlapping")
            end = item.offset + item.length

    def build(self) -> Prompt:
        """Return a prompt of fresh lists, which a target may keep or change."""
        media = [Media(item.digest, item.offset, item.length) for item in self.media]
        scope = self.scope.build()
        return Prompt(list(self.tokens), scope, list(self.extra_ids), media, self.priority)

    def spliced(self, start: int, end: int, tokens: tuple[int, ...] = ()) -> "PromptData":
        """Replace some positions with plain tokens. A media item that they touch goes whole."""
        shift = len(tokens) - (end - start)
        extra_ids = (
            self.extra_ids and self.extra_ids[:start] + (0,) * len(tokens) + self.extra_ids[end:]
        )
        media = tuple(
            item
            if item.offset < start
            else MediaData(item.digest, item.offset + shift, item.length)
            for item in self.media
            if item.offset + item.length <= start or item.offset >= end
        )
        new_tokens = self.tokens[:start] + tokens + self.tokens[end:]
        return PromptData(
            new_tokens, self.scope, extra_ids if any(extra_ids) else (), media, self.priority
        )

    def followed_by(self, tokens: tuple[int, ...]) -> "PromptData":
        return self.spliced(len(self.tokens), len(self.tokens), tokens)
