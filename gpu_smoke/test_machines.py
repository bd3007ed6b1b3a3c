"""The state machines, with fingerprints going through pools on the device."""

import pytest

from kvproof.testing import load_target, machine_tests


@pytest.mark.parametrize(
    "run",
    ["scale", pytest.param(0, marks=pytest.mark.long), pytest.param(1, marks=pytest.mark.soak)],
)
def test_machines(run, request, device):
    target = load_target("builtin", device=device)
    # A worker's first call starts CUDA, which takes seconds.
    machine_tests(target, contracts=["cache"], ops=1, patience=60)(run, request)
