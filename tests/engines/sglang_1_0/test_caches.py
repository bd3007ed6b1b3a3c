"""SGLang 1.0.1's real caches."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from kvproof import Config, Prompt
from kvproof.harness.cases.case import Case
from kvproof.harness.cases.ops import Admit, Release
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.execution.single_case import run_guarded
from kvproof.testing import load_target, machine_tests

FINDINGS = Path(__file__).parents[3] / "findings"
COLLISION = ("right-kv", "differs in lora and extra_key")
each_core = pytest.mark.parametrize("target", ["sglang", "sglang:python", "sglang:radix"])

test_machines = machine_tests("sglang", baseline=FINDINGS / "baseline.toml", runs=1)


@pytest.fixture(autouse=True)
def imported():
    """The patches import SGLang, which needs the adapter's stand-ins to be there."""
    load_target("sglang")


@each_core
def test_no_false_alarm_with_every_feature_reached(search, baseline, target):
    result = search(target, baseline=baseline, ops=10_000)
    assert (result.verdict, result.findings, result.doubts) == ("pass", [], [])


@each_core
def test_no_false_alarm_when_a_hit_splits_the_oldest_node(target):
    def admit(name, *tokens):
        return Admit(name, PromptData(tokens))

    cached = (admit("A", 1, 1, 1, 1), admit("B", 2, 1), Release("A"), Release("B"))
    case = Case("cache", Config(1, 7), (*cached, admit("C", 1, 2, 2), admit("D", 2, 2)))
    assert run_guarded(load_target(target), case, patience=20).breach is None


def test_the_collision_is_found_unaided(search):
    (finding,) = search("sglang", ops=60_000, fail_fast=True).findings
    assert finding.breach.kind() == COLLISION
    assert len(finding.case.ops) <= 6


@each_core
def test_its_case_fails_on(target, replay_on):
    (finding,) = replay_on(target, FINDINGS / "sglang_1_0" / "extra_key_and_lora.json").findings
    assert finding.breach.kind() == COLLISION


def test_the_engine_alone_shows_it(reproduce):
    assert reproduce("sglang_1_0", "extra_key_and_lora").startswith("BUG: ")


def test_the_rust_and_python_cores_agree(cli):
    done = cli("parity", "sglang", "sglang:python", "--ops", 3000)
    assert done.returncode == 0, done.stdout


def wrap(patches, owner, name, wrapper):
    original = getattr(owner, name)
    patches.setattr(owner, name, lambda *given, **named: wrapper(original, *given, **named))


def the_salt_is_dropped(patches):
    from sglang.srt.managers.req import Req

    wrap(
        patches,
        Req,
        "__init__",
        lambda init, *given, **named: init(*given, **{**named, "cache_salt": None}),
    )


def a_hit_is_not_locked(patches):
    patches.setattr(
        "sglang.srt.mem_cache.unified_radix_cache.UnifiedRadixCache.lock", lambda *_, **__: None
    )


def one_slot_is_never_freed(patches):
    from sglang.srt.mem_cache.allocator import TokenToKVPoolAllocator

    wrap(patches, TokenToKVPoolAllocator, "free", lambda free, pool, slots: free(pool, slots[:2]))


def a_lookup_sees_two_tokens(patches):
    from sglang.srt.managers.req import Req

    wrap(patches, Req, "_compute_max_prefix_len", lambda limit, *given: min(limit(*given), 2))


def eviction_retries_for_ever(patches):
    from sglang.srt.mem_cache.unified_radix_cache import UnifiedRadixCache

    def evict(original, tree, *given, **named):
        while tree.protected_size():
            continue
        return original(tree, *given, **named)

    wrap(patches, UnifiedRadixCache, "_evict", evict)


@pytest.mark.parametrize(
    ("flaw", "properties"),
    [
        (a_hit_is_not_locked, "sole-writer right-kv no-leak no-crash"),
        (one_slot_is_never_freed, "no-leak"),
        (a_lookup_sees_two_tokens, "reuses"),
        (eviction_retries_for_ever, "terminates"),
    ],
)
def test_a_patched_flaw_is_found(found_when_patched, flaw, properties):
    assert found_when_patched("sglang", flaw).property in properties.split()


def test_the_collision_in_the_baseline_does_not_hide_other_wrong_reuse(found_when_patched):
    assert found_when_patched("sglang", the_salt_is_dropped).kind() == (
        "right-kv",
        "differs in salt",
    )


def test_a_trace_passes(cli):
    requests = [{"input_length": 48, "hash_ids": [n % 3, n + 10, n + 50]} for n in range(30)]
    value = cli("trace", "-", "--target", "sglang", "--json", input=json.dumps(requests)).value
    assert (value["verdict"], value["hit_tokens"]) == ("pass", 27 * 16)


def test_a_long_prefill_gets_the_pages_that_sglang_s_own_path_gives():
    def slots_of_a_long_prompt(is_fast):
        cache = load_target("sglang").cache(Config(block_size=16, num_blocks=80))
        if not is_fast:
            del cache.allocator.alloc_extend
        for request, length in ("A", 520), ("B", 1100):  # The second hits the first.
            cache.begin_step()
            cache.admit(request, Prompt(list(range(length))), budget=length)
            slots = cache.slots(request, group=0).tolist()
            cache.commit(request)
            cache.release(request)
        return slots, cache.counters()

    assert slots_of_a_long_prompt(is_fast=True) == slots_of_a_long_prompt(is_fast=False)


def test_a_hit_in_three_groups_is_reached(search):
    target = load_target("sglang")
    rules = replace(target.rules, layouts=(("full", "window", "state"),), scope_fields=())
    result = search(replace(target, rules=rules), ops=3000)
    assert result.findings == []
    assert all(result.reached[name] for name in ("window_hits", "state_hits"))
