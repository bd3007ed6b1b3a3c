"""The state machines, with fingerprints going through pools on the device."""

import pytest

from kvproof.testing import load_target, machine_tests


@pytest.mark.parametrize(
    "run", [0, *(pytest.param(run, marks=pytest.mark.long) for run in (1, "scale"))]
)
def test_machines(run, request, device):
    target = load_target("builtin", device=device)
    machine_tests(target, contracts=["cache"], ops=1)(run, request)
