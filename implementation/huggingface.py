"""Generate with a Hugging Face causal model whose KV and states live in the paged pools."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import torch

from kvproof.implementation import model_trial
from kvproof.implementation.cache import KVCache
from kvproof.implementation.errors import MisuseError
from kvproof.implementation.keys import decode_tokens, encode_tokens
from kvproof.implementation.model_groups import groups_for, longest_step, place_parts
from kvproof.implementation.model_lengths import Regime, regime_at
from kvproof.implementation.model_past import Rows
from kvproof.implementation.model_runner import (
    Runner,
    evaluating,
    explaining_overrun,
    forward,
    text_config,
)
from kvproof.implementation.pools import Layout
from kvproof.reference.vocabulary import Config, Prompt


@dataclass(frozen=True)
class Generation:
    """What `PagedModel.generate` produced. `tokens` leaves out the prompt."""

    tokens: list[int]
    logits: torch.Tensor  # One row for each generated token.
    reused: int  # Prompt tokens that were not computed.


class PagedModel:
    """Greedy generation, one request to a forward pass, with the logits of an uncached run.

    A model that cannot be continued from a cache is computed whole, with a warning in the log.
    """

    def __init__(self, model: Any, cache: KVCache, *, _runner: Runner | None = None) -> None:
        self.model = model
        self.cache = cache
        self._runner = _runner or _runner_if_any(model, cache)
        self._places = place_parts(self._runner.parts, cache) if self._runner else {}
        self._dtype = model.dtype
        self._require_same_model()

    @classmethod
    def for_model(
        cls,
        model: Any,
        *,
        block_size: int,
        num_blocks: int,
        host_blocks: int = 0,
        disk_blocks: int = 0,
        disk_directory: str | os.PathLike[str] | None = None,
        partial_reuse: bool = False,
    ) -> "PagedModel":
        """Build the cache that the model needs, on its device. Block counts are per group."""
        model_trial.require_language_model(model)
        try:
            runner = model_trial.find_runner(model, use_windows=True)
        except MisuseError as reason:
            raise MisuseError(f"{type(model).__name__} cannot be paged: {reason}") from reason
        groups, layouts = groups_for(runner.parts)
        config = Config(
            block_size,
            num_blocks,
            groups,
            host_blocks=host_blocks,
            disk_blocks=disk_blocks,
            partial_reuse=partial_reuse,
        )
        cache = KVCache(config, layouts, device=model.device, disk_directory=disk_directory)
        return cls(model, cache, _runner=runner)

    @staticmethod
    def layout(model: Any) -> Layout:
        """Return the layout for a cache with one full group, if that can hold the model's KV."""
        try:
            parts = model_trial.measure_parts(model)
        except MisuseError:  # It may be on the meta device, or one that is computed whole.
            return _declared_layout(model)
        part = parts[0]
        rows = {(each.shape, each.dtype) for each in parts}
        if len(rows) > 1 or any(each.group.kind == "state" for each in parts):
            raise MisuseError(
                f"{type(model).__name__} has states, or KV of several shapes, so one full group"
                " cannot hold its cache; use PagedModel.for_model"
            )
        return Layout(len(parts), part.shape, part.dtype)

    def generate(self, prompt: Prompt, max_new_tokens: int) -> Generation:
        """Return exactly `max_new_tokens` tokens. Raise `MemoryError` if the cache has no room."""
        if max_new_tokens < 1:
            raise MisuseError("max_new_tokens must be at least 1")
        tokens = self._tokens_of(prompt)
        self._require_same_model()
        model_trial.require_no_dropout(self.model)
        lengths = range(len(tokens), len(tokens) + max_new_tokens)
        pieces = []
        # The KV of one regime is of no use in another, so each starts from all the tokens so far.
        with evaluating(self.model):
            for regime, alike in groupby(lengths, self._regime):
                count = len(list(alike))
                if regime == "alone":
                    piece = self._generate_whole(tokens, count)
                else:
                    piece = self._generate_paged(_in_regime(prompt, tokens, regime), count)
                pieces.append(piece)
                tokens = tokens + piece.tokens
        logits = torch.cat([piece.logits for piece in pieces])
        return Generation(tokens[-max_new_tokens:], logits, pieces[0].reused)

    def _tokens_of(self, prompt: Prompt) -> list[int]:
        """Return the prompt's tokens, if they are all there is to it and the model knows them."""
        if prompt.media or any(prompt.extra_ids):
            raise MisuseError("the model is given only token ids, and no media or extra ids")
        tokens = list(decode_tokens(encode_tokens(prompt.tokens)))
        size = model_trial.vocabulary_size(self.model)
        if not tokens or max(tokens) >= size:
            raise MisuseError(f"a prompt needs at least one token, and ids below {size}")
        return tokens

    def _require_same_model(self) -> None:
        model, cache = self.model, self.cache
        if (model.dtype, model.device) != (self._dtype, cache.device):
            raise MisuseError(
                f"the model is {model.dtype} on {model.device},"
                f" but the cache is for {self._dtype} on {cache.device}"
            )

    def _regime(self, length: int) -> Regime:
        """Return the model's regime at this length, or "alone" if the cache cannot serve it."""
        if self._runner is None:
            return "alone"
        regime = regime_at(text_config(self.model), length)
        # A prompt in several steps would have its first ones computed in the short regime.
        if regime == "long" and any(group.kind != "full" for group in self.cache.config.groups):
            return "alone"
        return regime

    def _generate_whole(self, tokens: list[int], count: int) -> Generation:
        """Compute the whole sequence for each new token, with no cache."""
        forward(self.model, tokens[:2])  # A short pass resets a dynamic rotary scale.
        generated: list[int] = []
        rows = []
        for _ in range(count):
            sequence = tokens + generated
            with explaining_overrun(self.model, len(sequence)):
                rows.append(forward(self.model, sequence)[-1].clone())
            generated.append(int(rows[-1].argmax()))
        return Generation(generated, torch.stack(rows), reused=0)

    def _generate_paged(self, prompt: Prompt, count: int) -> Generation:
        cache, request = self.cache, object()
        tokens, budget = prompt.tokens, longest_step(cache.config)
        no_room = f"the cache has no room for a prompt of {len(tokens)} tokens"
        reused = cache.admit(request, prompt, budget)
        if reused is None:
            raise MemoryError(no_room)
        try:
            for start in range(reused, len(tokens), budget):
                chunk = tokens[start : start + budget]
                if start > reused and not cache.extend(request, chunk):
                    raise MemoryError(no_room)
                rows = [self._step(request, chunk)]
            while len(rows) < count:
                token = [int(rows[-1].argmax())]
                if not cache.extend(request, token):
                    raise MemoryError(
                        f"the cache ran out of room after {len(rows)} generated tokens"
                    )
                rows.append(self._step(request, token))
        finally:
            cache.release(request)
        logits = torch.stack(rows)
        return Generation(logits.argmax(-1).tolist(), logits, reused)

    def _step(self, request: object, tokens: Sequence[int]) -> torch.Tensor:
        """Run the model on tokens that have slots, commit, and return the last one's logits."""
        assert self._runner is not None
        cache = self.cache
        groups = range(len(cache.config.groups))
        written = [cache.slot_mapping([request], group) for group in groups]
        slots = [torch.as_tensor(cache.slots(request, g), device=cache.device) for g in groups]
        end = len(slots[0])
        start = end - len(tokens)
        stored: Rows = {}
        if start:
            for part, place in self._places.items():
                read = slots[place.group][part.first_read(start) : start]
                stored[part] = cache.gather(place.layer, read, place.group)
        with explaining_overrun(self.model, end):
            logits, rows = self._runner.step(tokens, start, stored)
        for part, place in self._places.items():
            if rows[part].dtype != part.dtype:  # Autocast was turned on or off.
                raise MisuseError(f"the model gave {rows[part].dtype} for a pool of {part.dtype}")
            cache.write(place.layer, written[place.group], rows[part], place.group)
        cache.commit(request)
        return logits[-1].clone()  # A view would keep the logits of the whole step alive.


def _runner_if_any(model: Any, cache: KVCache) -> Runner | None:
    model_trial.require_language_model(model)
    has_windows = any(group.kind == "window" for group in cache.config.groups)
    try:
        return model_trial.find_runner(model, use_windows=has_windows)
    except MisuseError as reason:
        name = type(model).__name__
        logging.getLogger("kvproof").warning("%s runs with no cache: %s", name, reason)
        return None


def _in_regime(prompt: Prompt, tokens: list[int], regime: Regime) -> Prompt:
    """An extra id on the first token keeps the long regime's blocks apart from the short one's."""
    extra_ids = [1] + [0] * (len(tokens) - 1) if regime == "long" else []
    return prompt._replace(tokens=tokens, extra_ids=extra_ids)


def _declared_layout(model: Any) -> Layout:
    """Return the layout that the config implies, for a model whose KV cannot be measured."""
    try:
        config = model.config
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        width = (
            getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        )
        return Layout(config.num_hidden_layers, (2, heads, width), model.dtype)
    except AttributeError as error:
        raise MisuseError(f"{type(model).__name__} has no KV that a layout describes") from error
