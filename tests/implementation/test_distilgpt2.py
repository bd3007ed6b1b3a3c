"""distilgpt2 generates through the paged pools just what it generates with no cache."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from kvproof import Config, KVCache, PagedModel, Prompt

NAME = "distilbert/distilgpt2"
NEW_TOKENS = 4
STORY = "The keeper of the lighthouse climbed the stairs every night, and on the way up he"
TEXTS = [
    f"{STORY} counted",
    f"{STORY} sang an old song about",
    "Bread needs flour, water, salt and time, and of the four the one that bakers lack is",
    "A radix tree stores each shared prefix once, so that a lookup walks down from the root and",
    "The train left the station an hour late, with snow on its roof and nobody at all in the",
    "Seven geese crossed the frozen lake before dawn, and the fox that watched from the reeds",
    f"{STORY} counted every",
]


@pytest.fixture(scope="module")
def prompts():
    return AutoTokenizer.from_pretrained(NAME)(TEXTS).input_ids


@pytest.fixture
def paged():
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).eval()
    config = Config(4, 9, host_blocks=4, disk_blocks=16, partial_reuse=True)
    return PagedModel(model, KVCache(config, [PagedModel.layout(model)]))


def assert_same_as_uncached(paged, prompt):
    generation = paged.generate(Prompt(prompt), NEW_TOKENS)
    tokens, rows = list(prompt), []
    for _ in range(NEW_TOKENS):
        with torch.no_grad():
            inputs = torch.tensor([tokens])
            rows.append(paged.model(inputs, use_cache=False).logits[0, -1])
        tokens.append(int(rows[-1].argmax()))
    torch.testing.assert_close(generation.logits, torch.stack(rows), rtol=1e-5, atol=1e-4)
    assert generation.tokens == tokens[len(prompt) :]
    return generation.reused


def test_tokens_and_logits_equal_an_uncached_run(paged, prompts):
    reused = [assert_same_as_uncached(paged, prompt) for prompt in prompts]
    statistics = paged.cache.statistics()
    assert reused[1] >= 16, "a shared prefix"
    assert reused[1] % 4, "reuse of part of a block"
    assert statistics["evicted_blocks"] > 0
    assert statistics["disk_hit_blocks"] > 0


def test_one_corrupt_block_fails_that_comparison(paged, prompts):
    assert_same_as_uncached(paged, prompts[0])
    cache = paged.cache
    assert cache.admit("probe", Prompt(prompts[0])) >= 8
    block = torch.as_tensor(cache.slots("probe")[4:8])
    cache.release("probe")
    cache.write(0, block, cache.gather(0, block) * 0)
    with pytest.raises(AssertionError, match="not close"):
        assert_same_as_uncached(paged, prompts[1])
