"""SGLang 1.0.1's real Scheduler, and the bugs that were found through it."""

import json
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

from kvproof import Config, Group
from kvproof.harness.cases.case import Case, Outcome
from kvproof.harness.cases.ops import Abort, Clear, Pause, Schedule, Submit
from kvproof.harness.cases.pins import Pins
from kvproof.harness.cases.prompts import PromptData, ScopeData
from kvproof.harness.execution.single_case import run_guarded
from kvproof.harness.files.baseline import read_baseline
from kvproof.harness.files.case_file import read_case
from kvproof.harness.workflows.accepting import known_under
from kvproof.reference.target import UsageError
from kvproof.targets.engines import releases
from kvproof.targets.engines.origin import Origin
from kvproof.targets.engines.sglang import scheduler_target
from kvproof.testing import load_target

TARGET = "sglang-scheduler"
CONTROLLER = "sglang.srt.managers.cache_controller"
FINDINGS = Path(__file__).parents[3] / "findings"
CASES = [
    path
    for path in sorted((FINDINGS / "sglang_1_0").glob("*.json"))
    if path.stem != "extra_key_and_lora"  # A case of the Cache contract.
]
OTHER_WAYS = [Path(__file__).with_name("state_ahead_in_an_old_slot.json")]  # To listed bugs.
ABORT_AND_CLEAR = (Abort("A"), Clear(preempt=True))
ABORT_ALL = Pause(keeps_requests=False)

# Importing SGLang takes far longer than a script does, so each runs in a fork of one process.
RUN_EACH_SCRIPT = """
import os, runpy, shutil, sys
import cpu_server, decode_server

for name in sys.argv[1:]:
    if os.fork() == 0:
        try:
            runpy.run_path(f"{name}.py")
        except SystemExit as error:
            print(name, error.code, flush=True)
        os._exit(0)
    os.wait()
    for model in os.scandir(cpu_server._folder.name):
        shutil.rmtree(model)
"""


@pytest.fixture(autouse=True)
def imported():
    """The patches import SGLang, which needs the adapter's stand-ins to be there."""
    load_target(TARGET)


def test_nothing_new_with_every_option_at_work(search, baseline):
    result = search(TARGET, baseline=baseline, ops=12_000)
    assert (result.verdict, result.findings, result.doubts) == ("pass", [], [])
    assert result.known
    assert all(result.reached[name] for name in ("disk_hit_blocks", "faults", "flag:session"))


@pytest.mark.parametrize("path", CASES + OTHER_WAYS, ids=lambda path: path.stem)
def test_the_case_still_fails_and_is_listed(path, replay_on, baseline):
    saved = read_case(path)
    (finding,) = replay_on(TARGET, path).findings
    assert finding.breach.kind() == saved.finding.kind()
    outcome = Outcome(finding.case, finding.breach)
    assert known_under(Pins(), load_target(TARGET).rules, read_baseline(baseline), TARGET, outcome)


def one_decodes_and_one_waits(length, **options):
    decoding = Submit("A", PromptData((1,) * length), (1,) * (23 - length), stops=True)
    waiting = Submit("B", PromptData((2,) * 21), (1,))
    config = Config(2, 20, options={"overlap": False, "conservativeness": 30, **options})
    return Case("scheduler", config, (decoding, waiting))


def two_decode_with_drafts():
    options = {"decode_only": True, "retract_every": 5, "drafts": 3}
    config = Config(4, 9, groups=(Group("full"), Group("state")), options=options)
    first, second = (Submit(name, PromptData((1,)), (1,) * 6) for name in "AB")
    return Case("scheduler", config, (first, Schedule(), second))


def aborted_with_no_token_to_come():
    config = Config(4, 9, options={"overlap": False, "chunk": 8, "pause_mode": "retract"})
    prefill = Submit("A", PromptData((1,) * 9), (1,), flags=("prefill_only",))
    return Case("scheduler", config, (prefill, Schedule(), Pause(keeps_requests=False)))


def aborted_between_chunks_that_fill_the_window_pool():
    groups = (Group("full"), Group("window", window=2, num_blocks=14))
    config = Config(1, 23, groups=groups, options={"radix": False, "pause_mode": "retract"})
    stuck = Submit("A", PromptData((1,) * 14), (1,))
    return Case("scheduler", config, (stuck, Schedule(), Pause(keeps_requests=False)))


def aborted_and_too_long_to_resume(*retracting_ops, **options):
    groups = (Group("full"), Group("window", window=7, num_blocks=12))
    config = Config(1, 20, groups=groups, options={"overlap": False, **options})
    request = Submit("A", PromptData((1,) * 11), (1, 1), stops=True)
    return Case("scheduler", config, (request, Schedule(2), *retracting_ops))


def closed_after_a_retraction_and_given_its_own_page():
    config = Config(4, 9, options={"overlap": False, "sessions": "streaming"})
    turn = Submit("A", PromptData((1,)), (1,) * 4, stops=True, flags=("session",))
    return Case("scheduler", config, (turn, Schedule(), Clear(preempt=True), Schedule()))


def closed_with_a_retracted_chunk_in_flight(core):
    groups = (Group("full"), Group("window", window=22, num_blocks=11))
    options = {"chunk": 8, "retract_every": 5, "sessions": "streaming", "core": core}
    requests = (
        Submit("A", PromptData((1,) * 39), (1, 1), stops=True, flags=("session",)),
        Submit("B", PromptData((1,)), (1,), stops=True),
        Submit("C", PromptData((1,) * 8), (1, 1), flags=("session",)),
    )
    return Case("scheduler", Config(4, 14, groups=groups, options=options), requests)


def decodes_while_late_backups_fill_the_pool():
    groups = (Group("full"), Group("state"))
    config = Config(4, 13, groups=groups, host_blocks=1, options={"overlap": False, "drafts": 3})
    fillers = (Submit(name, PromptData((n,) * 20)) for n, name in enumerate("AB", 2))
    last, lagging = Submit("C", PromptData((1,) * 5), (1, 1)), Schedule(lags=True)
    return Case("scheduler", config, (*fillers, lagging, last, lagging))


def drafts_under_scopes_that_are_joined_alike():
    first = Submit("A", PromptData((1, 1), ScopeData(lora="x")))
    second = Submit("B", PromptData((1, 1), ScopeData(extra_key="x")), stops=True)
    config = Config(1, 15, options={"drafts": 1})
    return Case("scheduler", config, (first, second, Schedule(3, lags=True)))


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (one_decodes_and_one_waits(12, chunk=8, mixed_chunks=True), "the last decoding request"),
        (one_decodes_and_one_waits(8, chunk=4, decode_interval=2), "the last decoding request"),
        (two_decode_with_drafts(), "state a step too late"),
        (aborted_with_no_token_to_come(), "a token past its limit"),
        (aborted_between_chunks_that_fill_the_window_pool(), "keep what has left their window"),
        (aborted_and_too_long_to_resume(*ABORT_AND_CLEAR), "own hit locks"),
        (aborted_and_too_long_to_resume(*ABORT_AND_CLEAR, radix=False), "has left their window"),
        (aborted_and_too_long_to_resume(ABORT_ALL, pause_mode="retract"), "own hit locks"),
        (closed_after_a_retraction_and_given_its_own_page(), "a close frees the KV"),
        (closed_with_a_retracted_chunk_in_flight("python"), "a close frees the KV"),
        (closed_with_a_retracted_chunk_in_flight("rust"), "a close frees the KV"),
        (decodes_while_late_backups_fill_the_pool(), "unfinished backups hold"),
        (drafts_under_scopes_that_are_joined_alike(), "joined to the extra key"),
    ],
)
def test_another_way_to_a_listed_bug_is_listed_too(case, reason, baseline):
    target = load_target(TARGET)
    outcome = run_guarded(target, case, patience=20)
    known = known_under(Pins(), target.rules, read_baseline(baseline), TARGET, outcome)
    assert reason in known.reason


@pytest.mark.parametrize("name", ["transfer_after_state_copy", "prefill_of_states_is_waited_for"])
def test_a_copy_comes_after_what_the_engine_orders_before_it(name, replay_on):
    assert replay_on(TARGET, Path(__file__).with_name(f"{name}.json")).verdict == "pass"


def test_a_restore_that_spares_the_request_s_own_state_shows_as_a_pass(replay_on, monkeypatch):
    from sglang.srt.mem_cache.unified_radix_cache import UnifiedRadixCache

    init_load_back = UnifiedRadixCache.init_load_back

    def into_the_padding_slot(cache, params):
        own_slot = params.req.kv.mamba_pool_idx
        params.req.kv.mamba_pool_idx = own_slot * 0
        loaded = init_load_back(cache, params)
        params.req.kv.mamba_pool_idx = own_slot
        return loaded

    monkeypatch.setattr(UnifiedRadixCache, "init_load_back", into_the_padding_slot)
    case = FINDINGS / "sglang_1_0" / "decode_state_overwritten.json"
    assert replay_on(TARGET, case).verdict == "pass"


def test_a_decode_step_that_waits_for_loads_shows_as_a_pass(replay_on, monkeypatch):
    from sglang.srt.managers.scheduler import Scheduler

    run_batch = Scheduler.run_batch

    def after_the_last_load(scheduler, batch):
        if controller := scheduler.tree_cache.cache_controller:
            batch.hicache_consumer_index = controller.layer_done_counter.producer_index
        return run_batch(scheduler, batch)

    monkeypatch.setattr(Scheduler, "run_batch", after_the_last_load)
    case = FINDINGS / "sglang_1_0" / "decode_reads_before_load.json"
    assert replay_on(TARGET, case).verdict == "pass"


def test_a_request_may_be_aborted_if_its_backup_does_not_fit_the_host():
    options = {"decode_only": True, "decode_backup": "host_pool", "retract_every": 2}
    config = Config(1, 80, host_blocks=2, options={**options, "small_host": True})
    requests = (Submit(name, PromptData((n,) * 20), (1,) * 8) for n, name in enumerate("AB", 1))
    outcome = run_guarded(load_target(TARGET), Case("scheduler", config, tuple(requests)), 20)
    assert outcome.breach is None


def test_a_paused_engine_need_not_let_go_of_what_was_aborted():
    running = (Submit("A", PromptData((1,)), (1,)), Schedule())
    case = Case("scheduler", Config(1, 9), (*running, Pause(keeps_requests=False), Schedule(8)))
    assert run_guarded(load_target(TARGET), case, patience=20).breach is None


def test_the_order_of_admission_does_not_follow_the_machine_s_speed(monkeypatch):
    requests = (Submit("A", PromptData((1,) * 16), (1,)), Submit("B", PromptData((2,)), (1,)))
    config = Config(1, 40, options={"policy": "uniboost", "prefills_max": 1})
    case = Case("scheduler", config, (*requests, Schedule()))

    def first_step(seconds_between_readings):
        monkeypatch.setattr("time.perf_counter", count(1.0, seconds_between_readings).__next__)
        return run_guarded(load_target(TARGET), case, patience=20).notes[2]

    assert first_step(0.0001) == first_step(10) == "B computes 0 to 1"


def test_a_script_runs_alone(reproduce):
    assert reproduce("sglang_1_0", "mixed_chunk_state").startswith("BUG: ")


def test_the_engine_alone_shows_each_bug():
    names = [path.stem for path in CASES]
    command = [sys.executable, "-c", RUN_EACH_SCRIPT, *names]
    done = subprocess.run(command, cwd=FINDINGS / "sglang_1_0", capture_output=True, text=True)
    assert [name for name in names if f"{name} BUG: " not in done.stdout] == [], done.stderr


def test_each_bug_of_the_shipped_list_has_a_case_and_a_script(baseline):
    reasons = {entry.reason for entry in read_baseline(baseline).entries if entry.target == TARGET}
    assert len(reasons) == len(CASES)


def backups_are_not_fenced(patches):
    never = property(lambda controller: None, lambda controller, stream: None)
    patches.setattr(f"{CONTROLLER}.HiCacheController.write_fence_stream", never, raising=False)


def no_layer_waits_for_its_load(patches):
    patches.setattr(f"{CONTROLLER}.LayerDoneCounter.wait_until", lambda *_: None)


def a_short_read_counts_in_full(patches):
    def read(controller, operation, keys, slots, extra_info=None):
        controller.storage_backend.batch_get_v1(keys, slots, extra_info)
        return len(keys)

    patches.setattr(f"{CONTROLLER}.HiCacheController._page_get_zero_copy", read)


def states_are_not_wiped(patches):
    patches.setattr("kvproof.targets.engines.sglang.server.copies.Copier._wipe", lambda *_: None)


def draft_kv_stays_on_the_device(patches):
    from kvproof.targets.engines.sglang.server.copies import Copier

    back_up = Copier._back_up

    def only_the_target_s(copier, part, *given):
        if part.layers != "draft":
            back_up(copier, part, *given)

    patches.setattr(Copier, "_back_up", only_the_target_s)


THROUGH_THE_HOST = {
    "decode_only": False,
    "write_policy": "write_through",
    "small_host": False,
    "short_loads": True,
    "sessions": "none",
    "mixed_chunks": False,
}


@pytest.mark.parametrize(
    ("flaw", "pinned"),
    [
        (backups_are_not_fenced, {"overlap": True, "cuda_graphs": True, "drafts": 0}),
        (no_layer_waits_for_its_load, {}),
        (
            a_short_read_counts_in_full,
            {"storage": True, "prefetch": "wait_complete"},
        ),
        (states_are_not_wiped, {}),
        (draft_kv_stays_on_the_device, {"drafts": 1}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_patched_flaw_is_found(found_when_patched, flaw, pinned):
    pins = Pins.of(THROUGH_THE_HOST | pinned, load_target(TARGET).rules)
    assert found_when_patched(TARGET, flaw, ops=20_000, pins=pins).property == "right-kv"


@pytest.mark.parametrize(("name", "value"), [("running_max", 0), ("drafts", -1)])
def test_a_number_that_no_case_can_run_with_is_a_usage_error(name, value):
    with pytest.raises(UsageError, match=f"^the option {name} is"):
        load_target(TARGET).scheduler(Config(2, 8, options={name: value}))


@pytest.mark.parametrize(
    ("name", "value", "wanted"),
    [
        ("drafts", "3", "a whole number"),
        ("overlap", "false", "true or false"),
        ("core", "Rust", "one of: rust, python"),
        ("running_max", 0, "at least 1"),
    ],
)
def test_a_mistyped_option_in_a_case_is_blamed_on_its_file(
    name, value, wanted, replay_on, tmp_path
):
    saved, path = json.loads(CASES[0].read_text()), tmp_path / "edited.json"
    saved["config"]["options"][name] = value
    path.write_text(json.dumps(saved))
    with pytest.raises(UsageError, match=rf"edited\.json: the option {name} is .* be {wanted}$"):
        replay_on(TARGET, path)


def pretend(patches, version):
    for module in (releases, scheduler_target):
        patches.setattr(module, "origin_of", lambda module: Origin(version))


def test_a_release_before_1_0_is_refused(monkeypatch):
    pretend(monkeypatch, "0.5.23")
    with pytest.raises(UsageError, match=r"does not run on SGLang 0\.5\.23.*sglang==1\.0\.1"):
        load_target(TARGET)


def test_a_later_release_is_tried_and_gets_a_notice(monkeypatch):
    pretend(monkeypatch, "1.1.0")
    assert "1.1.0 is untested" in load_target(TARGET).notices[0]
    monkeypatch.delattr(f"{CONTROLLER}.HiCacheController._start_storage_worker")
    with pytest.raises(UsageError, match="no attribute '_start_storage_worker'"):
        load_target(TARGET)


@pytest.mark.parametrize(
    "name",
    [
        "chunk_is_spent",
        "aborted_and_retracted",
        "aborted_and_loaded_again",
        "aborted_and_resumed_in_chunks",
        "aborted_behind_a_long_prefill",
    ],
)
def test_a_wait_or_a_step_that_has_a_reason_is_no_finding(name, replay_on):
    assert replay_on(TARGET, Path(__file__).with_name(f"{name}.json")).verdict == "pass"
