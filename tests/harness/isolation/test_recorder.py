"""The recorder of lines, under the guard with which it shares the trace hook."""

import os
import sys
import threading
import time
from contextlib import closing

import pytest

from kvproof.harness.isolation.guard import CallError, Guard
from kvproof.harness.isolation.recorder import Recorder

HERE = os.path.realpath(__file__)


@pytest.fixture
def recorder():
    with closing(Recorder(lambda path: path == HERE)) as recorder:
        yield recorder


def offsets(recorder, function):
    """Return the lines of a function of up to three that ran, counted from its `def`."""
    ran = recorder.lines().get(HERE, ())
    return [at for at in (1, 2, 3) if function.__code__.co_firstlineno + at in ran]


def sign(number):
    if number < 0:
        return -1
    return 1


def spin():
    while True:
        len("for ever")


def is_traced_to_the_end():
    tracer, deadline = sys.gettrace(), time.monotonic() + 30
    while sys.gettrace() is tracer and time.monotonic() < deadline:
        pass
    return sys.gettrace() is tracer


def descend():
    descend()


def failure_of(function, **options):
    with Guard(**options) as guard, pytest.raises(CallError) as error:
        guard.call("it", function)
    return error.value.failure


@pytest.mark.parametrize("fuel", [None, 1000])
def test_only_lines_inside_a_call_count(recorder, fuel):
    with Guard(fuel=fuel, recorder=recorder) as guard:
        guard.call("sign", sign, 1)
        sign(-1)
    assert offsets(recorder, sign) == [1, 3]


def test_a_thread_of_the_target_counts(recorder):
    thread = threading.Thread(target=sign, args=(-1,))
    with Guard(recorder=recorder) as guard:
        guard.call("start", thread.start)
        thread.join()
    assert offsets(recorder, sign) == [1, 2]


def test_fuel_stops_a_loop_just_where_it_would_have(recorder):
    assert failure_of(spin, fuel=1000, recorder=recorder) == failure_of(spin, fuel=1000)
    assert offsets(recorder, spin) == [1, 2]


def test_a_long_call_goes_on_unrecorded_before_it_uses_any_patience(recorder):
    with Guard(patience=0.3, recorder=recorder) as guard:
        assert guard.call("slow", is_traced_to_the_end) is False


def test_an_overflow_is_blamed_on_the_target_and_not_on_the_recorder(recorder):
    failure = failure_of(descend, recorder=recorder)
    assert (failure.exception, failure.function) == ("RecursionError", "descend")
