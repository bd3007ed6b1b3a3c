"""The means by which the benchmark of real bugs undoes a fix."""

import subprocess
import sys

import pytest

from benchmarks.recall.entries import Edit, all_entries
from benchmarks.recall.undo import edited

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


def test_an_edit_applies_in_its_own_function_whatever_the_white_space():
    edit = Edit("engine", "Pool.size", "a + 1", "2 * ({found})")
    namespace = {}
    exec(edited(SOURCE, edit), namespace)
    assert (namespace["other"](1), namespace["Pool"]().size(1)) == (2, 4)


@pytest.mark.parametrize(("function", "find"), [("Pool.gone", "a"), ("other", "b"), ("other", "a")])
def test_an_edit_that_does_not_fit_once_is_an_error(function, find):
    with pytest.raises(LookupError):
        edited(SOURCE, Edit("engine", function, find, ""))


def test_an_undone_module_says_whether_its_bug_was_reached_and_triggered(root):
    output = subprocess.check_output([sys.executable, "-c", UNDO_AND_CALL], cwd=root, text=True)
    assert output.splitlines() == ["NEVER_REACHED", "0.0 NEVER_TRIGGERED", "0.0 TRIGGERED"]


def test_every_entry_has_a_script_without_kvproof_and_can_say_how_far_it_got():
    entries = all_entries()
    assert len(entries) >= 37
    for entry in entries:
        assert "kvproof" not in entry.script.read_text()
        assert any("wrong(" in edit.put for edit in entry.edits)
