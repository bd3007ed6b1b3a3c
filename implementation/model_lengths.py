"""Which sequence lengths can share KV, in a model whose arithmetic depends on the length."""

from collections.abc import Iterator
from typing import Any, Literal

Regime = Literal["short", "long", "alone"]
"""All `short` lengths share KV, as do all `long` ones. One that is `alone` shares with none."""


def regime_at(config: Any, length: int) -> Regime:
    """Return the regime in which the model computes a sequence of this length."""
    # Past this, Doge attends to the best keys only, and how it breaks ties varies with the length.
    if length > getattr(config, "keep_window_size", length):
        return "alone"
    is_long = []
    for parameters in _rope_parameters(config):
        kind = parameters.get("rope_type", "default")
        # At exactly its limit, a dynamic scale is still the one that a longer sequence left.
        if "dynamic" in kind and length >= config.max_position_embeddings:
            return "alone"
        if kind == "longrope" or (kind != "default" and "long_mscale" in parameters):
            is_long.append(length > parameters["original_max_position_embeddings"])
    if not any(is_long):
        return "short"
    return "long" if all(is_long) else "alone"


def _rope_parameters(config: Any) -> Iterator[dict[str, Any]]:
    """Yield the model's one set of rotary parameters, or the set for each type of layer."""
    parameters = getattr(config, "rope_parameters", None) or {}
    yield parameters
    yield from (value for value in parameters.values() if isinstance(value, dict))
