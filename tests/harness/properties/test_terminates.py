import pytest

from kvproof.harness.cases.failures import Hung, Stalled
from kvproof.harness.properties.facts import FACTS_OF


@pytest.mark.parametrize("source", FACTS_OF)
def test_a_call_that_is_cut_short_is_named_with_where_it_is_stuck(history, source):
    h = history(source)
    hung = Hung("clear", "fuel", "500 lines of Python", "tree.py:9 in clear", ("a frame",))
    assert h.verdict(hung) == "terminates: clear"
    assert h.violation.message.endswith("500 lines of Python; it is stuck at tree.py:9 in clear")
    assert (h.violation.stack, h.violation.evidence["stopped_by"]) == (("a frame",), "fuel")


def test_a_stalled_process_is_named_by_its_innermost_function(history):
    stack = ("a.py:1 in remove", "b.py:2 in spin")
    assert history().verdict(Stalled("remove", 5, stack)) == "terminates: stall in spin"


def test_with_no_stack_it_is_named_by_its_op(history):
    assert history().verdict(Stalled("remove", 5)) == "terminates: stall in remove"
