"""Generate with a Hugging Face causal model whose KV lives in the paged pools."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers.cache_utils import Cache, DynamicLayer

from kvproof.implementation.cache import KVCache
from kvproof.implementation.errors import MisuseError
from kvproof.implementation.pools import Layout
from kvproof.reference.vocabulary import Prompt


@dataclass(frozen=True)
class Generation:
    """What `PagedModel.generate` produced. `tokens` leaves out the prompt."""

    tokens: list[int]
    logits: torch.Tensor  # One row for each generated token.
    reused: int  # Prompt tokens that were not computed.


class _PagedLayer(DynamicLayer):  # type: ignore[misc]
    """One layer of one step: write the new keys and values, then gather them all."""

    def __init__(
        self, cache: KVCache, layer: int, written: torch.Tensor, read: torch.Tensor
    ) -> None:
        super().__init__()
        self._cache, self._layer, self._written, self._read = cache, layer, written, read

    def update(self, keys: torch.Tensor, values: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        # The model's order is (batch, head, token, dim), and the pool's is (token, 2, head, dim).
        # The batch is 1, so its axis can hold the key and the value.
        new = torch.cat([keys, values]).permute(2, 0, 1, 3)
        self._cache.write(self._layer, self._written, new)
        stored = self._cache.gather(self._layer, self._read).permute(1, 2, 0, 3)
        return stored.split(1)  # type: ignore[no-untyped-call]

    def get_seq_length(self) -> int:
        return len(self._read) - len(self._written)


class PagedModel:
    """Greedy generation, one request to a forward pass, over a cache with one full group."""

    def __init__(self, model: Any, cache: KVCache) -> None:
        if [group.kind for group in cache.config.groups] != ["full"]:
            raise MisuseError("PagedModel needs a cache with one group, of full attention")
        self.model = model
        self.cache = cache

    @staticmethod
    def layout(model: Any) -> Layout:
        """Return the layout that the model's KV needs."""
        config = model.config
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        width = (
            getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        )
        return Layout(config.num_hidden_layers, (2, heads, width), model.dtype)

    def generate(self, prompt: Prompt, max_new_tokens: int) -> Generation:
        """Return exactly `max_new_tokens` tokens. Raise `MemoryError` if the cache has no room."""
        if max_new_tokens < 1:
            raise MisuseError("max_new_tokens must be at least 1")
        request = object()
        reused = self.cache.admit(request, prompt)
        if reused is None:
            raise MemoryError(f"the cache has no room for a prompt of {len(prompt.tokens)} tokens")
        try:
            rows = [self._step(request, prompt.tokens[reused:])]
            while len(rows) < max_new_tokens:
                token = [int(rows[-1].argmax())]
                if not self.cache.extend(request, token):
                    raise MemoryError(
                        f"the cache ran out of room after {len(rows)} generated tokens"
                    )
                rows.append(self._step(request, token))
        finally:
            self.cache.release(request)
        logits = torch.stack(rows)
        return Generation(logits.argmax(-1).tolist(), logits, reused)

    def _step(self, request: object, tokens: Sequence[int]) -> torch.Tensor:
        """Run the model on tokens that have slots, commit, and return the last one's logits."""
        cache = self.cache
        written = cache.slot_mapping([request])
        read = torch.as_tensor(cache.slots(request), device=cache.device)
        layers = [
            _PagedLayer(cache, i, written, read) for i in range(self.model.config.num_hidden_layers)
        ]
        inputs = torch.tensor([[int(token) for token in tokens]], device=cache.device)
        with torch.no_grad():
            logits: torch.Tensor = self.model(
                inputs, past_key_values=Cache(layers=layers), use_cache=True
            ).logits
        cache.commit(request)
        return logits[0, -1]
