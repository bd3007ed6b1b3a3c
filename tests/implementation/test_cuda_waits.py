"""`CudaQueue` and `Transfers` on simulated streams: no wait is missing, and none is needless."""

import ast
import gc
import inspect
import re
import textwrap
from dataclasses import replace
from functools import partial
from itertools import cycle

import pytest
import torch

from kvproof import Config, KVCache, Layout, Prompt
from kvproof.implementation.queues import CudaQueue
from kvproof.implementation.transfers import Transfers
from kvproof.targets.builtin.tensors import BuiltinCache
from kvproof.testing import load_target


class Engine:
    """Runs each step on a new stream, and plans on the default one."""

    def __init__(self, cuda, **tiers):
        self.cuda = cuda
        layouts = [Layout(1, (), torch.int64)]
        self.cache = KVCache(Config(1, 2, **tiers), layouts, _queue=cuda.queue())
        cuda.watch(self.cache)

    def start(self, request, tokens):
        hit = self.cache.admit(request, Prompt(tokens))
        self.step(request)
        return hit

    def step(self, request):
        with torch.cuda.stream(torch.cuda.Stream()):
            written = self.cache.slot_mapping([request])
            self.cuda.step(self.cache, 0, written, writes=True)
            self.cuda.step(self.cache, 0, self.cache.slots(request), writes=False)
        self.cache.commit(request)

    def serve(self, tokens):
        hit = self.start("served", tokens)
        self.cache.release("served")
        return hit


def a_first_step_follows_the_zeroing(cuda):
    Engine(cuda).serve([1])


def a_step_follows_the_last_on_another_stream(cuda):
    engine = Engine(cuda)
    engine.serve([1, 1])
    engine.serve([2, 2])


def blocks_go_to_the_host_and_come_back(cuda):
    engine = Engine(cuda, host_blocks=4)
    assert [engine.serve([token] * 2) for token in (1, 2, 1)] == [0, 0, 1]


def blocks_go_through_the_host_to_the_disk(cuda):
    engine = Engine(cuda, host_blocks=2, disk_blocks=4)
    engine.serve([1, 1])
    engine.cache.admit("A", Prompt([2, 2]))  # Its victims are still on their way to the host.
    engine.cache.commit("A")
    assert engine.cache.suspend("A")
    assert engine.cache.statistics()["disk_offloaded_blocks"] == 2


def a_request_goes_to_the_disk_and_comes_back_on_a_stream_of_its_own(cuda):
    engine = Engine(cuda, disk_blocks=4)
    engine.start("A", [1, 1])
    with torch.cuda.stream(torch.cuda.Stream()):
        assert engine.cache.suspend("A")
        assert engine.cache.resume("A")
    engine.step("A")


def a_cache_shuts_down_under_a_step(cuda):
    engine = Engine(cuda)
    engine.serve([1])
    engine.cache.shutdown()


def a_cache_shuts_down_under_a_copy(cuda):
    engine = Engine(cuda, host_blocks=1)
    engine.start("A", [1])
    assert engine.cache.suspend("A")
    engine.cache.slot_mapping([])
    engine.cache.shutdown()


SCENES = [
    a_first_step_follows_the_zeroing,
    a_step_follows_the_last_on_another_stream,
    blocks_go_to_the_host_and_come_back,
    blocks_go_through_the_host_to_the_disk,
    a_request_goes_to_the_disk_and_comes_back_on_a_stream_of_its_own,
    a_cache_shuts_down_under_a_step,
    a_cache_shuts_down_under_a_copy,
]


@pytest.mark.parametrize("scene", SCENES)
def test_nothing_races_when(scene, cuda):
    scene(cuda)
    assert cuda.races == []


def test_nothing_races_from_one_scene_to_the_next(cuda):
    for scene in SCENES:
        scene(cuda)
    assert cuda.races == []


def test_a_cache_that_is_dropped_waits_for_its_step(cuda):
    engine = Engine(cuda)
    engine.serve([1])
    assert cuda.device.in_flight
    del engine
    gc.collect()
    assert (cuda.races, cuda.device.in_flight) == ([], {})


def test_a_cache_that_has_shut_down_waits_for_nothing_when_it_is_dropped(cuda):
    engine = Engine(cuda)
    engine.cache.shutdown()
    later = Engine(cuda)
    del engine
    gc.collect()
    assert [task.effect.what for task in later.cuda.device.in_flight] == ["zeroing"]


def test_a_step_waits_for_no_copy_of_other_blocks_and_the_host_for_nothing(cuda):
    engine = Engine(cuda, host_blocks=1)
    engine.start("A", [1])
    engine.start("B", [2])
    assert engine.cache.suspend("A")
    engine.step("B")
    *_, step = tasks = list(cuda.device.in_flight)
    (copy,) = [task for task in tasks if task.effect.what == "a copy"]
    assert copy not in step.waits_for()
    assert tasks[0].effect.what == "zeroing"


WAIT = re.compile(
    r"\.(wait_\w+|synchronize|finish_compute|compute_after|_touching|_computing\.add)\("
)


def waits():
    """Yield a method with each statement in it that waits, or notes what to wait for."""
    for owner in (CudaQueue, Transfers):
        for name, method in inspect.getmembers(owner, inspect.isfunction):
            for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(method)))):
                if isinstance(node, ast.Expr | ast.AugAssign) and WAIT.search(ast.unparse(node)):
                    yield pytest.param(owner, name, node, id=f"{name}:{node.lineno}")


@pytest.mark.parametrize(("owner", "name", "wait"), list(waits()))
def test_something_races_without_the_wait_at(owner, name, wait, cuda, monkeypatch):
    method = getattr(owner, name)
    lines = textwrap.dedent(inspect.getsource(method)).splitlines()
    lines[wait.lineno - 1 : wait.end_lineno] = [" " * wait.col_offset + "pass"]
    namespace = dict(method.__globals__)
    exec("\n".join(lines), namespace)
    monkeypatch.setattr(owner, name, namespace[name])
    for scene in SCENES:
        scene(cuda)
    assert cuda.races


class OnStreams(BuiltinCache):
    """Steps take turns on three streams, and a fourth plans them."""

    def __init__(self, cuda, config):
        cuda.device.synchronize()
        cuda.races.clear()
        super().__init__(config, queue=cuda.queue())
        cuda.watch(self.cache)
        self._cuda = lambda: cuda  # What it records is no part of the cache's size.
        self._planning = torch.cuda.Stream()
        self._computing = cycle([torch.cuda.Stream() for _ in range(3)])

    def begin_step(self):
        torch.cuda.set_stream(self._planning)

    def slot_mapping(self, requests, group):
        if group == 0:
            torch.cuda.set_stream(next(self._computing))
        return super().slot_mapping(requests, group)

    def write(self, group, slots, values):
        self._cuda().step(self.cache, group, slots, writes=True)
        super().write(group, slots, values)

    def read(self, group, slots):
        self._cuda().step(self.cache, group, slots, writes=False)
        return super().read(group, slots)

    def commit(self, request):
        device = self._cuda().device
        for task in list(device.in_flight)[:-16]:  # The device keeps up, some way behind.
            task.wait()
        super().commit(request)

    def audit(self):
        return self._cuda().races or super().audit()


@pytest.fixture
def on_streams(cuda):
    return replace(load_target("builtin"), tree=None, cache=partial(OnStreams, cuda))


@pytest.mark.long
def test_the_search_finds_no_race(search, on_streams):
    result = search(on_streams, ops=4000, only="drawn cases")
    assert result.findings == []
    features = ("host_hit_blocks", "disk_hit_blocks", "resumes", "overlapped_commits")
    assert all(result.reached[feature] for feature in features)


@pytest.mark.long
def test_the_search_finds_a_race(search, on_streams, monkeypatch):
    monkeypatch.setattr(Transfers, "_touching", lambda *_: [])
    (finding,) = search(on_streams, fail_fast=True).findings
    assert "races with a copy" in finding.breach.message
