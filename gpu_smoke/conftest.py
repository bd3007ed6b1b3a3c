"""These tests run on `--device`: the CPU under plain `tox`, and CUDA under `tox -e gpu`."""

import pytest
import torch


@pytest.fixture(autouse=True)
def device(request):
    name = request.config.getoption("device")
    if name != "cpu" and not torch.cuda.is_available():
        pytest.exit(f"--device {name}: torch {torch.__version__} sees no GPU", returncode=1)
    return name
