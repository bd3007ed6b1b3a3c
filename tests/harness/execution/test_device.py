"""The order in which things end on the simulated device."""

import pytest

from kvproof import Copy, Work
from kvproof.harness.execution.device import SimulatedDevice


@pytest.fixture
def device():
    return SimulatedDevice(sample=lambda work: [7])


def copy(device, source, target, stream, after=()):
    return device.copy("a copy", [Copy(source, target, 1)], stream, after)


def ended(device):
    return [record.task for record in device.take_records() if record.event == "ended"]


def test_a_wait_ends_what_came_before_on_that_stream_alone(device):
    first, elsewhere = copy(device, 0, 1, "a"), copy(device, 2, 3, "b")
    second, third = copy(device, 4, 5, "a"), copy(device, 6, 7, "a")
    assert ended(device) == []
    second.wait()
    assert ended(device) == [first, second]
    assert list(device.in_flight) == [elsewhere, third]


def test_an_event_orders_two_streams_as_they_stood_when_it_was_recorded(device):
    before = copy(device, 0, 1, "a")
    event = device.record("a")
    copy(device, 4, 5, "a")
    reader = copy(device, 1, 2, "b", after=[event])
    reader.wait()
    assert ended(device) == [before, reader]


def test_a_stream_that_is_held_waits_and_the_host_does_not(device):
    store = copy(device, 0, 1, "a")
    device.hold("b", until=[store])
    assert (ended(device), device.record("b").is_done()) == ([], False)
    overwrite = copy(device, 2, 0, "b")
    overwrite.wait()
    assert ended(device) == [store, overwrite]


@pytest.mark.parametrize("slots", [(1, 2), (2, 1), (2, 0)], ids=["read", "write", "overwrite"])
def test_of_two_that_race_for_a_slot_the_later_ends_first(device, slots):
    earlier, later = copy(device, 0, 1, "a"), copy(device, *slots, "b")
    earlier.wait()
    assert ended(device) == [later, earlier]


def test_two_that_only_read_one_slot_do_not_race(device):
    earlier = copy(device, 0, 1, "a")
    copy(device, 0, 2, "b")
    earlier.wait()
    assert ended(device) == [earlier]


def test_a_load_waits_for_no_step_and_no_stream_waits_for_it(device):
    step = device.step([Work("A", 0, 1, [[0]], samples=True)])
    load = device.load(Work("B", 0, 1, [[1]]))
    device.synchronize()
    assert (ended(device), load.is_done()) == ([step], False)
    assert device.fetch(step) == {"A": [7]}


def test_time_passes_for_an_engine_that_polls_within_one_call(device):
    task = copy(device, 0, 1, "a")
    for _ in range(100):
        assert not task.is_done()
        device.take_records()  # The call has returned.
    assert any(task.is_done() for _ in range(100))
