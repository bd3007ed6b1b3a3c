"""Turn what a transformers cache holds into rows for a pool, one row to a slot, and back."""

from dataclasses import dataclass
from math import prod
from typing import Any

import torch
from transformers.cache_utils import DynamicCache

from kvproof.implementation.errors import MisuseError
from kvproof.reference.vocabulary import Group

_ENDLESS = 2**31 - 1
# These hold nothing but keys, values and states. Older releases lack the last three.
_KNOWN_LAYERS = (
    "DynamicLayer",
    "DynamicSlidingWindowLayer",
    "LinearAttentionLayer",
    "LinearAttentionAndFullAttentionLayer",
    "LinearAttentionAndSlidingWindowAttentionLayer",
)


class Past(DynamicCache):  # type: ignore[misc]
    """The model's own kind of cache, made afresh for each step. It notes the step's new KV."""

    def __init__(self, config: Any) -> None:
        super().__init__(config=config)
        self.new_keys: dict[int, list[torch.Tensor]] = {}  # By layer, one for each forward pass.
        self.new_values: dict[int, list[torch.Tensor]] = {}
        self.windows: dict[int, int] = {}  # By layer, as the config declares them.
        for index, layer in enumerate(self.layers):
            if hasattr(layer, "sliding_window"):
                self.windows[index] = layer.sliding_window
                layer.sliding_window = _ENDLESS  # It drops nothing unless its part has a window.

    def update(
        self,
        key_states: torch.Tensor,
        value_states: torch.Tensor,
        layer_idx: int,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """Note a layer's new keys and values, and return all that it attends to."""
        self.new_keys.setdefault(layer_idx, []).append(key_states)
        self.new_values.setdefault(layer_idx, []).append(value_states)
        return super().update(key_states, value_states, layer_idx, *args, **kwargs)


@dataclass(frozen=True)
class AttentionPart:
    """One layer's KV. A row is one token's key, and then its value."""

    layer: int
    key_shape: tuple[int, ...]  # Heads and head size.
    value_shape: tuple[int, ...]
    dtype: torch.dtype
    window: int  # 0 for full attention.

    @property
    def group(self) -> Group:
        """The group that keeps no more than the layer reads."""
        return Group("window", self.window) if self.window else Group()

    @property
    def key_size(self) -> int:
        """How many of a row's numbers are the key."""
        return prod(self.key_shape)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a row, which is flat if the key and the value differ in shape."""
        if self.key_shape == self.value_shape:
            return (2, *self.key_shape)
        return (self.key_size + prod(self.value_shape),)

    def first_read(self, start: int) -> int:
        """Return the first position whose row a step from `start` needs."""
        return max(0, start + 1 - self.window) if self.window else 0

    def restore(self, past: Past, rows: torch.Tensor, start: int) -> None:
        """Give the layer the rows of the positions from `first_read(start)` up to `start`."""
        keys, values = rows.flatten(1).tensor_split([self.key_size], dim=1)
        # A pool's order is (token, head, dim), and the model's is (batch, head, token, dim).
        keys = keys.reshape(1, -1, *self.key_shape).transpose(1, 2)
        values = values.reshape(1, -1, *self.value_shape).transpose(1, 2)
        layer = past.layers[self.layer]
        layer.update(keys, values)
        if self.window:
            layer.sliding_window = self.window
            layer.cumulative_length = start

    def collect(self, past: Past) -> torch.Tensor:
        """Return a row for each of the step's tokens."""
        keys = torch.cat(past.new_keys[self.layer], dim=2)[0].transpose(0, 1)
        values = torch.cat(past.new_values[self.layer], dim=2)[0].transpose(0, 1)
        rows = torch.cat([keys.flatten(1), values.flatten(1)], dim=1)
        return rows.reshape(len(rows), *self.shape)


@dataclass(frozen=True)
class StatePart:
    """One of a layer's states. Its one row covers all the tokens so far."""

    layer: int
    kind: str  # "conv" or "recurrent", as in the names of the cache layer's attributes.
    index: int
    shape: tuple[int, ...]
    dtype: torch.dtype

    @property
    def group(self) -> Group:
        """The kind of group that it needs."""
        return Group("state")

    def first_read(self, start: int) -> int:
        """Return the one position whose row a step from `start` needs."""
        return start - 1

    def restore(self, past: Past, rows: torch.Tensor, start: int) -> None:
        """Give the layer its state after `start` tokens. The one row stands for a batch of 1."""
        update = getattr(past.layers[self.layer], f"update_{self.kind}_state")
        update(rows, state_idx=self.index)

    def collect(self, past: Past) -> torch.Tensor:
        """Return the state at the step's end."""
        state: torch.Tensor = getattr(past.layers[self.layer], f"{self.kind}_states")[self.index]
        return state.reshape(1, *self.shape)


Part = AttentionPart | StatePart
Rows = dict[Part, torch.Tensor]


def parts_of(past: Past) -> tuple[Part, ...]:
    """Return all that a forward pass left in `past`. Raise `MisuseError` if rows cannot hold it."""
    parts: list[Part] = []
    for index, layer in enumerate(past.layers):
        if type(layer).__name__ not in _KNOWN_LAYERS:
            raise MisuseError(f"its {type(layer).__name__} holds more than keys, values and states")
        if index in past.new_keys:
            parts.append(_attention_part(past, index))
        for kind in ("conv", "recurrent"):
            for number, state in getattr(layer, f"{kind}_states", {}).items():
                if state is not None:
                    parts.append(StatePart(index, kind, number, (*state.shape[1:],), state.dtype))
    if not parts:
        raise MisuseError("it keeps nothing in the cache that it is given")
    return tuple(parts)


def _attention_part(past: Past, layer: int) -> AttentionPart:
    keys, values = past.new_keys[layer][0], past.new_values[layer][0]
    window = past.windows.get(layer, 0)
    return AttentionPart(
        layer,
        key_shape=(keys.shape[1], keys.shape[3]),
        value_shape=(values.shape[1], values.shape[3]),
        dtype=torch.promote_types(keys.dtype, values.dtype),
        window=window if window > 1 else 0,  # A window group needs a window of 2 or more.
    )
