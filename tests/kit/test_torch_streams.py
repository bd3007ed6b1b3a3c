"""torch's streams and events order what an engine launches on the simulated device."""

import pytest
import torch

from kvproof.harness.execution.device import SimulatedDevice
from kvproof.kit import Streams, swapped
from kvproof.reference.vocabulary import Copy


@pytest.fixture(params=["cpu", "cuda"])
def module(request):
    return getattr(torch, request.param)


@pytest.fixture
def launch(module):
    """Return a function that launches a copy on the current stream. No two touch one slot."""
    streams, device = Streams(), SimulatedDevice(sample=lambda work: [])
    streams.use_device(device, compute=streams.current)
    slots = iter(range(0, 100, 2))

    def copy():
        slot = next(slots)
        return device.copy("a copy", [Copy(slot, slot + 1, 1)], streams.current.name)

    with swapped(streams.swaps(module.__name__.removeprefix("torch."))):
        yield copy


def test_a_stream_is_current_only_inside_its_context(module, launch):
    with module.stream(side := module.Stream()):
        inside = launch()
    outside = launch()
    side.synchronize()
    assert (inside.has_ended, outside.has_ended) == (True, False)


def test_a_stream_waits_for_what_the_other_had_by_then(module, launch):
    side, before = module.Stream(), launch()
    side.wait_stream(module.current_stream())
    after = launch()
    assert not before.has_ended
    side.synchronize()
    assert (before.has_ended, after.has_ended) == (True, False)


def test_an_event_is_complete_until_it_is_recorded_behind_work(module, launch):
    event, copy = module.Event(), launch()
    assert event.query()
    event.record()
    assert not event.query()
    event.synchronize()
    assert copy.has_ended


def test_torch_s_own_stream_is_a_context_and_its_event_orders_two_streams(launch):
    event = torch.Event()
    with torch.Stream() as side:
        first = launch()
        side.record_event(event)
    event.wait()
    launch().wait()
    assert first.has_ended
