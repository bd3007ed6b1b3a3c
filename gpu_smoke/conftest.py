"""These tests run on `--device`: the CPU under plain `tox`, and CUDA under `tox -e gpu`."""

import os

import pytest

from kvproof.implementation.transfers import Transfers
from kvproof.kit import UsageError
from kvproof.testing import load_target


@pytest.fixture(scope="session", autouse=True)
def device(request):
    """Looking for the GPU does not start CUDA, so the machines' forked workers can use it."""
    name = request.config.getoption("device")
    try:
        load_target("builtin", device=name)
    except UsageError as error:
        pytest.exit(str(error), returncode=1)
    return name


@pytest.fixture(autouse=True)
def whole_pools_under_the_sanitizer(monkeypatch):
    """The sanitizer knows addresses and not blocks, and does not hear that a query has succeeded.

    So there each use of a pool waits for the last copy that touched it. That checks the streams,
    events and buffers, and leaves the choice of waits to the other tests.
    """

    def last_copy(transfers, group, tier, blocks):
        return [use.completion for use in transfers._in_flight[group, tier][-1:]]

    if "TORCH_CUDA_SANITIZER" in os.environ:
        monkeypatch.setattr(Transfers, "_touching", last_copy)
