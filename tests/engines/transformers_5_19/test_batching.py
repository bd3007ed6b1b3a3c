"""The continuous batching of transformers 5.19.0, and the bugs that were found through it."""

import re
from dataclasses import replace

import pytest
from transformers.generation.continuous_batching.cache_allocators import cache_allocator
from transformers.generation.continuous_batching.offloading_manager import OffloadingManager
from transformers.generation.continuous_batching.requests import RequestStatus
from transformers.generation.continuous_batching.scheduler import Scheduler

from kvproof.harness.cli.main import main
from kvproof.testing import load_target

BUGS = [
    "async_cancel_crash",
    "async_cancel_fork",
    "cancel_hang",
    "oversize_fails_all",
    "samples_empty_batch",
    "samples_outgrow_table",
    "swap_pool_crash",
]


@pytest.mark.parametrize("name", BUGS)
def test_the_bug_has_its_evidence(name, check_evidence):
    check_evidence("transformers_5_19", name)


def test_the_readme_shows_what_a_replay_prints(root, capsys, monkeypatch):
    (shown,) = re.findall(r"^```text\n(.*?)^```$", (root / "README.md").read_text(), re.M | re.S)
    command, *lines = shown.splitlines()
    monkeypatch.chdir(root)
    assert main(command.removeprefix("$ kvproof ").split()) == 1
    printed = capsys.readouterr().out.splitlines()
    assert [line for line in lines if line not in printed and line.strip() != "..."] == []


def test_the_search_meets_the_listed_bugs_and_nothing_new(search, baseline, listed_bugs):
    result = search("transformers", baseline=baseline, ops=15_000)
    assert (result.verdict, result.findings, result.doubts) == ("pass", [], [])
    assert len(listed_bugs("transformers")) == len(BUGS)
    assert len(result.known) >= 4


def mend_cancelling(patches):
    clear = Scheduler.clear_cancelled_requests

    def clear_and_forget(scheduler):
        cancelled = clear(scheduler)
        for state in cancelled:
            state.status = RequestStatus.FINISHED
            scheduler.block_new_requests = False
            to_fork = scheduler._requests_to_fork
            to_fork[:] = [other for other in to_fork if other is not state]
        return cancelled

    patches.setattr(Scheduler, "clear_cancelled_requests", clear_and_forget)


def mend_the_swap_pool(patches):
    reserve = OffloadingManager._reserve_cpu_blocks

    def free_sectors_first(manager, counts):
        manager._cpu_pool.try_to_free_sectors()
        return reserve(manager, counts)

    patches.setattr(OffloadingManager, "_reserve_cpu_blocks", free_sectors_first)


def mend_sampling(patches):
    schedule = Scheduler._schedule_request

    def queue_samples_apart(scheduler, state, tokens, *rest):
        if len(tokens) <= 2:
            children, state.num_children = state.num_children, 0
            for index in range(children):
                child = state.create_equivalent_initial_request()
                child.request_id += f"__child#{index}"
                scheduler.add_waiting_request(child)
        schedule(scheduler, state, tokens, *rest)

    patches.setattr(Scheduler, "_schedule_request", queue_samples_apart)


def test_with_its_bugs_mended_it_passes_with_no_list(search, monkeypatch):
    for mend in (mend_cancelling, mend_the_swap_pool, mend_sampling):
        mend(monkeypatch)
    target = load_target("transformers")
    rules = replace(target.rules, options={**target.rules.options, "oversize": (False,)})
    result = search(replace(target, rules=rules), ops=10_000)
    assert (result.verdict, result.findings, result.doubts) == ("pass", [], [])


def forks_copy_nothing(patches):
    patches.setattr(cache_allocator.CacheAllocator, "copy_blocks", lambda *_: None)


def hashes_forget_their_parent(patches):
    patches.setattr(cache_allocator, "compute_block_hash", lambda _, tokens: abs(hash((*tokens,))))


@pytest.mark.parametrize("flaw", [forks_copy_nothing, hashes_forget_their_parent])
def test_a_flaw_is_found_behind_the_list(found_when_patched, flaw):
    assert found_when_patched("transformers", flaw, ops=30_000).property == "right-kv"
