"""Find out, by a few short forward passes, how a model can be continued exactly from its cache.

Where it can, a check looks for a dependence and not for a small error, so that it holds in half
precision too.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from math import inf
from typing import Any

import torch

from kvproof.implementation.errors import MisuseError
from kvproof.implementation.model_past import AttentionPart, Part, Past, Rows, StatePart, parts_of
from kvproof.implementation.model_runner import Runner, evaluating, forward, text_config

_PREFIX, _LENGTH = 3, 8
_STEP_EDGES = (0, _PREFIX, 6, 7, _LENGTH)  # A first step, one of several tokens, and two of one.
_LOUD = 1e4  # It drowns any real value, and still fits float16.


def vocabulary_size(model: Any) -> int:
    """Return how many token ids the model takes."""
    embeddings = model.get_input_embeddings()
    return int(getattr(embeddings, "num_embeddings", None) or text_config(model).vocab_size)


def require_language_model(model: Any) -> None:
    """Raise `MisuseError` unless token ids alone give a row of logits for each token."""
    refusal = f"{type(model).__name__} is not a causal language model"
    with _refusing(f"{refusal}: it gives no logits for token ids alone"), evaluating(model):
        logits = forward(model, _tokens(model)[:_PREFIX])
    if model.config.is_encoder_decoder or logits.shape[:-1] != (_PREFIX,):
        raise MisuseError(f"{refusal}: it is an encoder-decoder, or has no logits for each token")


def require_no_dropout(model: Any) -> None:
    """Raise `MisuseError` if the model is in training mode, and that changes its logits."""
    if not any(module.training for module in model.modules()):
        return
    tokens = _tokens(model)
    with evaluating(model):
        expected = forward(model, tokens)
    with torch.no_grad():
        if not torch.equal(forward(model, tokens), expected):
            raise MisuseError("training mode changes the model's logits; call model.eval() first")


def measure_parts(model: Any) -> tuple[Part, ...]:
    """Return what the model keeps in its cache, or raise `MisuseError`."""
    with _refusing("it does not run on a DynamicCache"), evaluating(model):
        past = Past(model.config)
        forward(model, _tokens(model)[:_PREFIX], past)
        return parts_of(past)


def find_runner(model: Any, *, use_windows: bool) -> Runner:
    """Return a runner that gives the model's own logits, or raise `MisuseError` with the reason."""
    parts = measure_parts(model)
    _require_no_time_step_limit(model)
    with _refusing("it fails when it continues from its cache"), evaluating(model):
        _require_causal(model)
        runner = Runner(model, parts, gives_positions=_takes_positions(model))
        if not (use_windows and _keeps_to_its_windows(runner)):
            runner = _without_windows(runner)
        _require_no_outside_state(runner)
        if _reads_every_state(runner) and _is_exact(runner):
            return runner
        runner = replace(runner, token_by_token=True)
        if _is_exact(runner):
            return runner
    raise MisuseError("its logits from its cache differ from those of one pass over all tokens")


@contextmanager
def _refusing(reason: str) -> Iterator[None]:
    """Give a reason for whatever a model raises on a call that it was not made for."""
    try:
        yield
    except (MisuseError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise MisuseError(f"{reason} ({type(error).__name__}: {error})") from error


def _tokens(model: Any, seed: int = 0) -> list[int]:
    generator = torch.Generator().manual_seed(seed)
    size = vocabulary_size(model)
    tokens: list[int] = torch.randint(size, (_LENGTH,), generator=generator, device="cpu").tolist()
    padding = getattr(text_config(model), "pad_token_id", None)
    if padding is not None and 0 <= padding < size:
        tokens[1] = padding  # Some models count positions without it, which a cache forgets.
    return tokens


def _close(model: Any, found: torch.Tensor, expected: torch.Tensor) -> bool:
    """Say whether rounding can explain the difference."""
    # A product shows the precision in use, be it the model's, autocast's or TF32's.
    above_one = torch.full((64, 64), 1 + 2**-14, dtype=model.dtype, device=model.device)
    product = above_one @ torch.eye(64, dtype=model.dtype, device=model.device)
    tolerance = 1e-4 if product[0, 0] > 1 else 0.1
    found, expected = found.double(), expected.double()
    # A model may rule a token out with a logit of minus infinity, or near it.
    compared = expected > -_LOUD
    error = torch.linalg.norm((found - expected)[compared])
    return bool(error <= tolerance * torch.linalg.norm(expected[compared]))


def _require_causal(model: Any) -> None:
    tokens = _tokens(model)
    other_ending = tokens[:1] + _tokens(model, seed=1)[1:]
    if not _close(model, forward(model, other_ending)[0], forward(model, tokens)[0]):
        raise MisuseError("it is not causal: a token's logits depend on the tokens after it")


def _require_no_time_step_limit(model: Any) -> None:
    """Few inputs reach a Mamba-2 layer's limit, so a short trial would not show this."""
    for module in model.modules():
        low, high = getattr(module, "time_step_limit", None) or (0, inf)
        if low > 0 or high < inf:
            raise MisuseError("its time_step_limit holds in a prompt, but not in a one-token step")


def _takes_positions(model: Any) -> bool:
    """Some models must be told the positions, some number them their own way, and some raise."""
    tokens = _tokens(model)
    try:
        return torch.equal(forward(model, tokens, start=0), forward(model, tokens))
    except (TypeError, ValueError):
        return False


def _without_windows(runner: Runner) -> Runner:
    parts = [
        replace(part, window=0) if isinstance(part, AttentionPart) else part
        for part in runner.parts
    ]
    return replace(runner, parts=tuple(parts))


def _keeps_to_its_windows(runner: Runner) -> bool:
    """A config may declare a window that the model never applies, or never reaches."""
    start = max(part.group.window for part in runner.parts)
    if not start or start >= getattr(text_config(runner.model), "max_position_embeddings", 0):
        return False
    # A made-up past spares a pass over a whole window. It is loud where no layer should look.
    unlimited = _without_windows(runner)
    tokens = _tokens(runner.model)
    _, prefix_rows = runner.step(tokens[:_PREFIX], 0, {})
    inside: Rows = {}
    everything: Rows = {}
    for part, twin in zip(runner.parts, unlimited.parts, strict=True):
        if isinstance(part, AttentionPart):
            rows = prefix_rows[part].new_zeros(start, *part.shape)
            first = part.first_read(start)
            rows.flatten(1)[:first, part.key_size :] = _LOUD
            inside[part], everything[twin] = rows[first:], rows
        else:
            inside[part] = everything[twin] = prefix_rows[part]
    found, _ = runner.step(tokens[:1], start, inside)
    expected, _ = unlimited.step(tokens[:1], start, everything)
    return _close(runner.model, found, expected)


def _require_no_outside_state(runner: Runner) -> None:
    """The same step from the same rows must give the same logits after another request ran."""
    tokens = _tokens(runner.model)
    _, rows = runner.step(tokens[:_PREFIX], 0, {})
    stored = _kept(rows, _PREFIX)
    at_once, _ = runner.step([tokens[_PREFIX]], _PREFIX, stored)
    runner.step(_tokens(runner.model, seed=1), 0, {})
    later, _ = runner.step([tokens[_PREFIX]], _PREFIX, stored)
    if not torch.equal(at_once, later):
        raise MisuseError("it keeps state outside its cache, or its logits are random or NaN")


def _reads_every_state(runner: Runner) -> bool:
    """Say whether a NaN in each kind of state reaches the logits of a step of several tokens."""
    tokens = _tokens(runner.model)
    states = [p for p in runner.parts if isinstance(p, StatePart) and p.dtype.is_floating_point]
    for kind in {part.kind for part in states}:
        _, rows = runner.step(tokens[:_PREFIX], 0, {})
        for part in states:
            if part.kind == kind:
                rows[part] = torch.full_like(rows[part], torch.nan)
        logits, _ = runner.step(tokens[_PREFIX:], _PREFIX, _kept(rows, _PREFIX))
        if not logits.isnan().any():
            return False
    return True


def _is_exact(runner: Runner) -> bool:
    """Compare steps of several sizes with one pass that has no cache."""
    tokens = _tokens(runner.model)
    stored: Rows = {}
    found = []
    for start, end in pairwise(_STEP_EDGES):
        logits, rows = runner.step(tokens[start:end], start, stored)
        found.append(logits)
        for part in stored:
            rows[part] = torch.cat([stored[part], rows[part]])
        stored = _kept(rows, end)
    return _close(runner.model, torch.cat(found), forward(runner.model, tokens))


def _kept(rows: Rows, start: int) -> Rows:
    """Of rows that end at `start`, return the last ones, which a step from there reads."""
    return {part: each[part.first_read(start) - start :] for part, each in rows.items()}
