"""`PagedModel` gives a tiny random model's own logits, or says why it cannot."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForSeq2SeqLM

from kvproof import Config, Group, KVCache, Layout, Media, MisuseError, PagedModel, Prompt, Scope
from kvproof.implementation.model_past import Past

SIZES = {
    "vocab_size": 128,
    "pad_token_id": 0,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,  # Ten times the default, so that a wrong block shows.
}
WINDOWED = {
    "head_dim": 8,
    "sliding_window": 6,
    "layer_types": ["sliding_attention", "full_attention"],
}
EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 1}
MAMBA_2 = {"mamba_n_heads": 8, "mamba_d_state": 4, "mamba_chunk_size": 4, "attn_layer_indices": [1]}
OPTIONS = {
    "bamba": MAMBA_2,
    "deepseek_v3": {
        "num_key_value_heads": 4,
        "kv_lora_rank": 16,
        "q_lora_rank": 16,
        "qk_rope_head_dim": 4,
        "qk_nope_head_dim": 8,
        "v_head_dim": 6,
    },
    "falcon": {"multi_query": True},
    "gemma2": WINDOWED,
    "gemma3_text": WINDOWED,
    "gpt_oss": WINDOWED | EXPERTS,
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1, "mamba_d_state": 8},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "llama4_text": EXPERTS
    | {"head_dim": 8, "attention_chunk_size": 6, "no_rope_layers": [1, 0], "moe_layers": []}
    | {"intermediate_size_mlp": 32},
    "mistral": {"sliding_window": 6},
    "qwen3": {"head_dim": 8},
    "qwen3_next": {
        "head_dim": 8,
        "layer_types": ["linear_attention", "full_attention"],
        "mlp_only_layers": [0, 1],
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
    },
    "recurrent_gemma": {"block_types": ["recurrent", "attention"], "lru_width": 32},
}
FULL, WINDOW, STATE = Group(), Group("window", 6), Group("state")
GROUPS = {
    "bamba": (FULL, STATE, STATE),
    "bloom": (FULL,),
    "deepseek_v3": (FULL,),
    "falcon": (FULL,),
    "gemma2": (FULL, WINDOW),
    "gemma3_text": (FULL, WINDOW),
    "gpt2": (FULL,),
    "gpt_bigcode": (FULL,),
    "gpt_oss": (FULL, WINDOW),
    "jamba": (FULL, STATE, STATE),
    "lfm2": (FULL, STATE),
    "llama": (FULL,),
    "llama4_text": (FULL, WINDOW),
    "mamba": (STATE, STATE),
    "mistral": (WINDOW,),
    "qwen3": (FULL,),
    "qwen3_next": (FULL, STATE, STATE),
}
KV = Layout(1, (2, 2, 8), torch.float32)
TOKENS = list(range(10, 110))


def tiny(family, builder=AutoModelForCausalLM, **options):
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, **deepcopy(SIZES | OPTIONS.get(family, {}) | options))
    return builder.from_config(config).eval()


def built_for(model, **options):
    return PagedModel.for_model(model, **{"block_size": 4, "num_blocks": 32} | options)


def built_by_hand(model):
    return PagedModel(model, KVCache(Config(4, 32), [PagedModel.layout(model)]))


each_way = pytest.mark.parametrize("build", [built_for, built_by_hand])


def assert_exact(paged, tokens, count=2, tolerance=1e-4):
    """Compare with an uncached pass for each new token, and return the hit."""
    generation = paged.generate(Prompt(tokens), count)
    sequence, rows = list(tokens), []
    with torch.no_grad():
        paged.model(torch.tensor([TOKENS[:2]]), use_cache=False)  # It resets a dynamic scale.
        for token in generation.tokens:
            rows.append(paged.model(torch.tensor([sequence]), use_cache=False).logits[0, -1])
            sequence.append(token)
    torch.testing.assert_close(generation.logits, torch.stack(rows), rtol=0, atol=tolerance)
    assert generation.tokens == generation.logits.argmax(-1).tolist()
    assert len(generation.tokens) == count
    return generation.reused


@pytest.mark.parametrize("family", GROUPS)
def test_a_family_is_exact_cold_on_a_hit_and_back_from_the_host(family):
    paged = built_for(tiny(family), num_blocks=5, host_blocks=32)
    assert paged.cache.config.groups == GROUPS[family]
    assert assert_exact(paged, TOKENS[:14]) == 0
    assert assert_exact(paged, [*TOKENS[:9], 5, 6, 7, 8, 9]) == 8
    paged.generate(Prompt(TOKENS[50:70]), 1)
    before = paged.cache.statistics()["host_hit_blocks"]
    assert assert_exact(paged, TOKENS[:15]) == 12
    assert paged.cache.statistics()["host_hit_blocks"] > before
    assert paged.cache.audit() == []


@pytest.mark.parametrize("family", [name for name in GROUPS if STATE not in GROUPS[name]])
def test_one_full_group_serves_every_family_with_no_states(family):
    paged = built_by_hand(tiny(family))
    assert [assert_exact(paged, TOKENS[:length]) for length in (10, 15)] == [0, 8]


@pytest.mark.parametrize("family", ["gemma2", "jamba", "qwen3_next"])
def test_a_corrupt_slot_in_any_group_fails_the_comparison(family):
    paged = built_for(tiny(family))
    cache = paged.cache
    for group in range(len(cache.config.groups)):
        assert cache.clear()
        paged.generate(Prompt(TOKENS[:9]), 1)
        assert cache.admit("probe", Prompt(TOKENS[:9])) == 8
        cache.layer(0, group)[cache.slots("probe", group)[7]] += 1
        cache.release("probe")
        with pytest.raises(AssertionError, match="not close"):
            assert_exact(paged, TOKENS[:10])


@pytest.mark.parametrize("family", ["jamba", "lfm2", "mistral"])
def test_generated_tokens_are_reused_after_a_prompt_of_one_token(family):
    paged = built_for(tiny(family))
    answer = paged.generate(Prompt([7]), 9).tokens
    assert assert_exact(paged, [7, *answer, 5]) == 8


def test_a_model_that_ignores_its_state_in_a_longer_step_is_caught_with_small_weights():
    model = tiny("jamba", initializer_range=0.02)
    paged = built_for(model)
    assert_exact(paged, TOKENS[:14], tolerance=1e-6)


def test_a_model_that_reads_its_state_takes_a_block_in_each_pass():
    paged = built_for(tiny("lfm2"))
    lengths = []
    embeddings = paged.model.get_input_embeddings()
    embeddings.register_forward_hook(lambda _module, _ids, rows: lengths.append(rows.shape[1]))
    paged.generate(Prompt(TOKENS[:11]), 1)
    assert lengths == [4, 4, 3]


def test_states_keep_their_own_dtype_beside_half_precision_kv():
    paged = built_for(tiny("qwen3_next").bfloat16())
    dtypes = [paged.cache.layer(0, group).dtype for group in range(3)]
    assert dtypes == [torch.bfloat16, torch.bfloat16, torch.float32]
    cold, hit = (paged.generate(Prompt(TOKENS[:11]), 2) for _ in range(2))
    assert hit.reused == 8
    assert torch.equal(hit.logits, cold.logits)


@pytest.mark.parametrize("num_blocks", [3, 6])
def test_a_windowed_model_outgrows_its_pool(num_blocks):
    paged = built_for(tiny("mistral"), num_blocks=num_blocks, partial_reuse=True)
    assert assert_exact(paged, TOKENS[:31], count=6) == 0


def test_a_windowed_model_reads_only_its_window():
    paged = built_for(tiny("mistral"), partial_reuse=True)
    cache = paged.cache
    paged.generate(Prompt(TOKENS[:16]), 1)
    assert cache.admit("probe", Prompt(TOKENS[:13])) == 12
    behind = cache.slots("probe")[4:7]  # Position 12 attends from 7 on, which is in their block.
    cache.release("probe")
    cache.layer(0)[behind] = torch.nan
    assert assert_exact(paged, [*TOKENS[:12], 5]) == 12
    assert assert_exact(paged, [*TOKENS[:14], 5]) == 14


def test_a_window_that_the_model_never_applies_gets_a_full_group():
    paged = built_for(tiny("llama", sliding_window=6))
    assert paged.cache.config.groups == (FULL,)
    assert [assert_exact(paged, TOKENS[:length]) for length in (10, 15)] == [0, 8]


def test_running_out_of_room_releases_the_request():
    paged = built_for(tiny("lfm2"), num_blocks=3)
    with pytest.raises(MemoryError, match="no room for a prompt of 13"):
        paged.generate(Prompt(TOKENS[:13]), 1)
    with pytest.raises(MemoryError, match="after 2 generated"):
        paged.generate(Prompt(TOKENS[:11]), 3)
    assert paged.cache.clear()


def test_scopes_share_nothing():
    paged = built_for(tiny("lfm2"))
    hits = [paged.generate(Prompt(TOKENS[:6], Scope(salt=salt)), 1).reused for salt in "aba"]
    assert hits == [0, 0, 4]


def phi3_with_longrope(**options):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    lengths = {"max_position_embeddings": 64, "original_max_position_embeddings": 16}
    return tiny("phi3", rope_parameters=rope, **lengths, **options)


@each_way
def test_longrope_reuses_only_what_has_the_same_scale(build):
    paged = build(phi3_with_longrope())
    hits = [assert_exact(paged, TOKENS[:length], count=1) for length in (13, 17, 22, 16)]
    assert hits == [0, 0, 16, 12]


@pytest.mark.parametrize("window", [None, 6])
def test_longrope_changes_scale_in_the_middle_of_generation(window):
    paged = built_for(phi3_with_longrope(sliding_window=window))
    assert [assert_exact(paged, TOKENS[:14], count=6) for _ in range(2)] == [0, 12]


@each_way
def test_a_dynamic_scale_is_reused_only_below_its_limit(build):
    rope = {"rope_type": "dynamic", "factor": 4.0}
    paged = build(tiny("llama", rope_parameters=rope, max_position_embeddings=16))
    hits = [assert_exact(paged, TOKENS[:length], count=4) for length in (14, 24, 16, 13)]
    assert hits == [0, 0, 0, 12]


def test_sparse_attention_is_reused_only_while_it_keeps_every_key():
    paged = built_for(tiny("doge", keep_window_size=10, attn_implementation="eager"))
    assert [assert_exact(paged, TOKENS[:length]) for length in (9, 20, 10)] == [0, 0, 8]


@pytest.mark.parametrize(
    ("family", "options", "reason"),
    [
        ("recurrent_gemma", {}, "keeps state outside its cache"),
        ("llama", {"is_causal": False}, "not causal"),
        ("openai-gpt", {}, "keeps nothing in the cache"),
        ("roberta", {"is_decoder": True}, "logits from its cache differ"),
        ("bamba", {"time_step_limit": (0.01, 100.0)}, "time_step_limit"),
        ("minimax", EXPERTS, "does not run on a DynamicCache"),
        ("deepseek_v32", OPTIONS["deepseek_v3"], "holds more than keys, values and states"),
    ],
)
def test_a_model_that_cannot_be_paged_is_refused_or_computed_whole(family, options, reason, caplog):
    model = tiny(family, **options)
    with pytest.raises(MisuseError, match=f"cannot be paged: .*{reason}"):
        built_for(model)
    paged = PagedModel(model, KVCache(Config(4, 32), [KV]))
    assert reason in caplog.text
    assert [assert_exact(paged, TOKENS[:length]) for length in (10, 15)] == [0, 0]


def test_a_model_whose_decode_step_is_off_by_a_thousandth_is_refused():
    def skew(_module, _inputs, logits):
        return logits * 1.001 if logits.shape[1] == 1 else logits

    model = tiny("llama")
    model.lm_head.register_forward_hook(skew)
    with pytest.raises(MisuseError, match="logits from its cache differ"):
        built_for(model)


def test_a_model_whose_decode_step_stores_the_wrong_values_is_refused():
    def spoil(_module, _arguments, given, _output):
        for past in given.values():  # Its name differs between releases of transformers.
            if isinstance(past, Past) and given["hidden_states"].shape[1] == 1:
                past.new_values[0][-1] += 1

    model = tiny("llama")
    model.model.layers[0].self_attn.register_forward_hook(spoil, with_kwargs=True)
    with pytest.raises(MisuseError, match="logits from its cache differ"):
        built_for(model)


@pytest.mark.parametrize("padding", [-1, 128, 50256])
def test_a_padding_id_outside_the_vocabulary_is_no_obstacle(padding):
    paged = built_for(tiny("gpt2", pad_token_id=padding))
    assert [assert_exact(paged, TOKENS[:6]) for _ in range(2)] == [0, 4]


def test_recurrent_gemma_is_exact_on_the_layout_that_it_is_given():
    paged = built_by_hand(tiny("recurrent_gemma"))
    assert [assert_exact(paged, TOKENS[:length]) for length in (10, 15)] == [0, 0]


@each_way
def test_a_model_with_no_logits_is_refused(build):
    with pytest.raises(MisuseError, match="LlamaModel is not a causal language model"):
        build(tiny("llama", AutoModel))


def test_an_encoder_decoder_is_refused():
    options = {"decoder_layers": 1, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
    with pytest.raises(MisuseError, match="encoder-decoder"):
        built_for(tiny("bart", AutoModelForSeq2SeqLM, **options))


@pytest.mark.parametrize("family", ["jamba", "lfm2", "mamba", "qwen3_next"])
def test_no_single_layout_is_given_for_a_model_with_states(family):
    with pytest.raises(MisuseError, match=r"use PagedModel\.for_model"):
        PagedModel.layout(tiny(family))


def test_kv_of_two_shapes_gets_two_groups_and_no_single_layout():
    model = tiny("llama")
    model.model.layers[1] = tiny("llama", num_key_value_heads=4).model.layers[1]
    with pytest.raises(MisuseError, match="KV of several shapes"):
        PagedModel.layout(model)
    paged = built_for(model)
    assert paged.cache.config.groups == (FULL, FULL)
    assert [assert_exact(paged, TOKENS[:length]) for length in (10, 15)] == [0, 8]


def test_an_instance_gives_the_same_layout_as_the_class():
    paged = built_by_hand(tiny("llama"))
    assert paged.layout(paged.model) == replace(KV, layers=2)


def test_a_layout_needs_no_weights():
    assert PagedModel.layout(tiny("llama").to("meta")) == replace(KV, layers=2)


def test_a_model_that_cannot_run_without_weights_gets_the_layout_of_its_config():
    model = tiny("gpt2", num_key_value_heads=None).to("meta")
    assert PagedModel.layout(model) == Layout(2, (2, 4, 8), torch.float32)


@pytest.mark.parametrize(
    ("family", "groups", "layouts"),
    [
        ("llama", [FULL], [KV]),
        ("llama", [FULL], [Layout(2, (2, 4, 4), torch.float32)]),
        ("llama", [FULL], [Layout(2, (2, 2, 8), torch.float16)]),
        ("llama", [FULL, WINDOW], [KV, KV]),
        ("llama", [FULL, STATE], [replace(KV, layers=2), KV]),
        ("llama", [STATE], [replace(KV, layers=2)]),
        ("gemma2", [FULL, Group("window", 5)], [KV, KV]),
        ("lfm2", [FULL], [replace(KV, layers=2)]),
    ],
    ids=["layers", "shape", "dtype", "no window", "unused", "state", "narrow", "no state group"],
)
def test_a_cache_that_does_not_fit_is_refused(family, groups, layouts):
    cache = KVCache(Config(4, 8, tuple(groups)), layouts)
    with pytest.raises(MisuseError, match="It needs the groups"):
        PagedModel(tiny(family), cache)


def test_a_cache_may_have_a_wider_window_spare_layers_and_any_order():
    groups = (Group("window", 9, sinks=2, num_blocks=6), FULL)
    paged = PagedModel(tiny("gemma2"), KVCache(Config(4, 32, groups), [KV, replace(KV, layers=3)]))
    assert [assert_exact(paged, TOKENS[:length]) for length in (30, 33)] == [0, 28]


@pytest.mark.parametrize(
    ("prompt", "reason"),
    [
        (Prompt([1, 2, 3], media=[Media("cat", 0, 2)]), "no media or extra ids"),
        (Prompt([1, 2, 3], extra_ids=[0, 4, 0]), "no media or extra ids"),
        (Prompt([1, 128]), "ids below 128"),
        (Prompt([]), "at least one token"),
        (Prompt(TOKENS[:17]), "has 16 positions, and not 17"),
    ],
)
def test_a_prompt_that_the_model_cannot_take_is_refused(prompt, reason):
    paged = built_for(tiny("gpt2", n_positions=16))
    with pytest.raises(MisuseError, match=reason):
        paged.generate(prompt, 1)
    assert paged.cache.snapshot() == {}


@each_way
def test_dropout_is_refused_until_it_is_turned_off(build):
    paged = build(tiny("gpt2").train())
    with pytest.raises(MisuseError, match=r"model\.eval"):
        paged.generate(Prompt(TOKENS[:6]), 1)
    paged.model.eval()
    assert assert_exact(paged, TOKENS[:6]) == 0


def test_training_mode_with_no_dropout_is_served_and_left_on():
    paged = built_by_hand(tiny("llama").train())
    assert [assert_exact(paged, TOKENS[:6]) for _ in range(2)] == [0, 4]
    assert all(module.training for module in paged.model.modules())


def test_a_change_of_dtype_after_the_cache_was_built_is_refused():
    paged = built_for(tiny("gpt2"))
    with torch.autocast("cpu"), pytest.raises(MisuseError, match=r"gave torch\.bfloat16"):
        paged.generate(Prompt(TOKENS[:6]), 1)
    paged.model.double()
    with pytest.raises(MisuseError, match=r"the model is torch\.float64"):
        paged.generate(Prompt(TOKENS[:6]), 1)
