"""A full, a windowed and a hybrid model give their own logits through eviction and the tiers.

The models are tiny and random, so nothing is downloaded.
"""

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from kvproof import PagedModel, Prompt

SIZES = {
    "vocab_size": 128,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,  # Ten times the default, so that a wrong block shows.
}
# By the kind of the model's last group: its family, and what its config adds.
MODELS = {
    "full": ("llama", {}),
    "window": ("gemma2", {"head_dim": 8, "sliding_window": 6}),
    "state": ("lfm2", {"layer_types": ["conv", "full_attention"]}),
}
NEW_TOKENS = 2
PROMPTS = [list(range(first, first + 14)) for first in range(10, 110, 10)]


@pytest.fixture(params=MODELS)
def paged(request, device, tmp_path, monkeypatch):
    # By default cuDNN may round a convolution's inputs to 10 bits, which 1e-4 does not allow.
    monkeypatch.setattr(torch.backends.cudnn, "enabled", False)
    family, options = MODELS[request.param]
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **SIZES, **options))
    paged = PagedModel.for_model(
        model.to(device).eval(),
        block_size=4,
        num_blocks=5,
        host_blocks=6,
        disk_blocks=12,
        disk_directory=tmp_path,
    )
    assert paged.cache.config.groups[-1].kind == request.param
    yield paged
    paged.cache.shutdown()


def assert_same_as_uncached(paged, prompt):
    generation = paged.generate(Prompt(prompt), NEW_TOKENS)
    inputs = torch.tensor([prompt + generation.tokens[:-1]], device=paged.cache.device)
    with torch.no_grad():
        expected = paged.model(inputs, use_cache=False).logits[0, -NEW_TOKENS:]
    torch.testing.assert_close(generation.logits, expected, rtol=0, atol=1e-4)
    assert generation.tokens == expected.argmax(-1).tolist()
    return generation.reused


def test_logits_are_the_models_own_cold_and_from_every_tier(paged):
    assert [assert_same_as_uncached(paged, prompt) for prompt in PROMPTS] == [0] * len(PROMPTS)
    hits = [assert_same_as_uncached(paged, prompt) for prompt in reversed(PROMPTS)]
    assert hits[:5] == [12] * 5
    assert hits[-1] == 0, "the oldest prompt has left even the disk"
    statistics = paged.cache.statistics()
    assert statistics["evicted_blocks"] > 0
    assert statistics["host_hit_blocks"] > 0
    assert statistics["disk_hit_blocks"] > 0


def test_one_corrupt_slot_fails_that_comparison(paged):
    cache, prompt = paged.cache, PROMPTS[0]
    group = len(cache.config.groups) - 1
    assert_same_as_uncached(paged, prompt)
    assert cache.admit("probe", Prompt(prompt)) == 12
    cache.slot_mapping(["probe"], group)
    slot = torch.as_tensor(cache.slots("probe", group)[11:12], device=cache.device)
    cache.write(0, slot, cache.gather(0, slot, group) * 0, group)
    cache.release("probe")
    with pytest.raises(AssertionError, match="not close"):
        assert_same_as_uncached(paged, prompt)
