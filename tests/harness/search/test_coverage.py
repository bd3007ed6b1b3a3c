"""The probes that a guided search puts into code that is already imported."""

import gc
import importlib
import sys
from collections import defaultdict

import pytest

from kvproof.harness.search.coverage import Probes

ENGINE = """\
import functools

def sign(number):
    if number < 0:
        return "negative"
    return "other"

def logged(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)
    return wrapper

class Pool:
    @property
    def size(self):
        return 4

    @logged
    def take(self):
        return [each for each in (1, 2)]

first, second = (lambda: 1), (lambda: 2)
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "probed_engine.py").write_text(ENGINE)
    yield lambda: importlib.import_module("probed_engine")
    del sys.modules["probed_engine"]


@pytest.fixture
def file(tmp_path):
    return str((tmp_path / "probed_engine.py").resolve())


def test_each_take_has_the_lines_and_branches_since_the_last(load, file):
    engine, probes = load(), Probes(file.__eq__)
    for _ in range(2):
        assert engine.sign(-1) == "negative"
        assert probes.has_run(file, (4, 5))
        assert probes.take() == {file: {4, (4, 5), 5}}
        assert engine.sign(1) == "other"
        assert probes.take() == {file: {4, (4, 6), 6}}
    assert probes.ever == {file: {4, 5, 6, (4, 5), (4, 6)}}


def test_properties_wrapped_methods_and_lambdas_keep_their_own_code(load, file):
    engine, probes = load(), Probes(file.__eq__)
    pool = engine.Pool()
    assert (pool.size, pool.take(), engine.first(), engine.second()) == (4, [1, 2], 1, 2)
    assert probes.take()[file] - {23} == {11, 17, 21}  # Some Pythons give a lambda no probe.


def test_a_module_that_is_imported_later_is_probed_after_that_case(load, file):
    probes = Probes(file.__eq__)
    engine = load()
    assert probes.take() == {}
    engine.sign(1)
    assert 6 in probes.take()[file]


def test_a_frozen_heap_is_probed_and_stays_frozen(load, file):
    engine = load()
    gc.freeze()
    try:
        probes = Probes(file.__eq__)
        assert gc.get_freeze_count() > 0
    finally:
        gc.unfreeze()
    engine.sign(1)
    assert 6 in probes.take()[file]


def test_a_function_whose_source_has_changed_since_its_import_is_left_alone(load, file, tmp_path):
    engine = load()
    (tmp_path / "probed_engine.py").write_text(ENGINE.replace('"other"', '"edited"'))
    probes = Probes(file.__eq__)
    assert (engine.sign(1), engine.Pool().size) == ("other", 4)
    assert probes.take() == {file: {17}}


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="there a probe costs too little to remove")
def test_a_retired_point_is_no_longer_reported(load, file):
    engine, probes = load(), Probes(file.__eq__)
    probes.retire(defaultdict(set, {file: {4, (4, 6)}}))
    probes.retire({file: {4, (4, 6), 6}})
    assert (engine.sign(1), engine.sign(-1)) == ("other", "negative")
    assert probes.take() == {file: {(4, 5), 5}}
