"""Call a Hugging Face model: on a whole sequence, or on one step from stored rows."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from kvproof.implementation.errors import MisuseError
from kvproof.implementation.model_past import Part, Past, Rows

# Most families' name for it, Mamba's, and that of all in the newest releases of transformers.
_NAMES_OF_THE_CACHE = ("past_key_values", "cache_params", "cache")
_POSITION_LIMITS = ("max_position_embeddings", "max_seq_len", "max_target_positions")


@contextmanager
def evaluating(model: Any) -> Iterator[None]:
    """Turn off gradients and training mode, and leave the model as it was found."""
    training = [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    try:
        with torch.no_grad():
            yield
    finally:
        for module in training:
            module.training = True


def text_config(model: Any) -> Any:
    """Return the config of the decoder, which a multimodal model keeps inside its own."""
    return model.config.get_text_config(decoder=True)


def forward(
    model: Any, tokens: Sequence[int], past: Past | None = None, start: int | None = None
) -> torch.Tensor:
    """Return a row of logits for each token. With `start`, the model is told their positions."""
    options: dict[str, Any] = {"use_cache": past is not None}
    if past is not None:
        parameters = inspect.signature(model.forward).parameters
        names = [name for name in _NAMES_OF_THE_CACHE if name in parameters]
        options[names[0] if names else _NAMES_OF_THE_CACHE[0]] = past
    if start is not None:
        positions = torch.arange(start, start + len(tokens), device=model.device)
        options["position_ids"] = positions[None]
    inputs = torch.tensor([tokens], device=model.device)
    logits: torch.Tensor = model(inputs, **options).logits
    return logits[0]


@contextmanager
def explaining_overrun(model: Any, length: int) -> Iterator[None]:
    """Name the cause if a model fails past its last position. Many work there, so it is tried."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except (IndexError, RuntimeError) as error:
        config = text_config(model)
        positions = min(getattr(config, name, length) for name in _POSITION_LIMITS)
        if length <= positions:
            raise
        raise MisuseError(f"the model has {positions} positions, and not {length}") from error


@dataclass(frozen=True)
class Runner:
    """A way to continue a model from stored rows."""

    model: Any
    parts: tuple[Part, ...]
    gives_positions: bool
    token_by_token: bool = False  # For layers that ignore their state when given several tokens.

    def step(self, tokens: Sequence[int], start: int, stored: Rows) -> tuple[torch.Tensor, Rows]:
        """Run the tokens from position `start` on. Return their logits, and the rows to store."""
        past = Past(self.model.config)
        for part, rows in stored.items():
            part.restore(past, rows, start)
        width = 1 if self.token_by_token and start else len(tokens)
        logits = []
        for at in range(0, len(tokens), width):
            position = start + at if self.gives_positions else None
            logits.append(forward(self.model, tokens[at : at + width], past, position))
        return torch.cat(logits), {part: part.collect(past) for part in self.parts}
