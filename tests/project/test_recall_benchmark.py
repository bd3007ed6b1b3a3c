"""The means by which the benchmark of real bugs undoes a fix."""

import subprocess
import sys
from importlib import import_module

import pytest

SOURCE = """\
def other(a):
    return a + 1

class Pool:
    def size(self, a):
        return (a
                + 1)
"""
UNDO_AND_CALL = """
from benchmarks.recall.entries import Edit
from benchmarks.recall.undo import take_reach, undo

undo([Edit("colorsys", "rgb_to_yiq", "y = 0.30*r", "y = wrong(0, instead_of=r)")])
import colorsys

print(take_reach().name)
for red in 0, 1:
    print(colorsys.rgb_to_yiq(red, 0, 0)[0], take_reach().name)
"""


@pytest.fixture
def entries(root, monkeypatch):
    monkeypatch.syspath_prepend(root)  # The benchmarks are not installed.
    return import_module("benchmarks.recall.entries")


@pytest.fixture
def edited(entries):
    undo = import_module("benchmarks.recall.undo")
    return lambda *edit: undo.edited(SOURCE, entries.Edit("engine", *edit))


def test_an_edit_applies_in_its_own_function_whatever_the_white_space(edited):
    namespace = {}
    exec(edited("Pool.size", "a + 1", "2 * ({found})"), namespace)
    assert (namespace["other"](1), namespace["Pool"]().size(1)) == (2, 4)


@pytest.mark.parametrize(("function", "find"), [("Pool.gone", "a"), ("other", "b"), ("other", "a")])
def test_an_edit_that_does_not_fit_once_is_an_error(edited, function, find):
    with pytest.raises(LookupError):
        edited(function, find, "")


def test_an_undone_module_says_whether_its_bug_was_reached_and_triggered(root):
    output = subprocess.check_output([sys.executable, "-c", UNDO_AND_CALL], cwd=root, text=True)
    assert output.splitlines() == ["NEVER_REACHED", "0.0 NEVER_TRIGGERED", "0.0 TRIGGERED"]


def test_every_entry_has_a_script_without_kvproof_and_can_say_how_far_it_got(entries):
    assert len(entries.all_entries()) >= 37
    for entry in entries.all_entries():
        assert "kvproof" not in entry.script.read_text()
        assert any("wrong(" in edit.put for edit in entry.edits)
