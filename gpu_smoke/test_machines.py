"""The state machines, with fingerprints going through pools on the device."""

import pytest

from kvproof.testing import load_target, machine_tests


@pytest.mark.parametrize("run", [0, 1, "scale"])
def test_machines(run, request, device):
    machine_tests(load_target("builtin", device=device), contracts=["cache"])(run, request)
