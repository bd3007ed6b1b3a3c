"""The models run once more under torch's CUDA sanitizer, which cannot be turned off again."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

RACE = """
import sys, torch
tensor = torch.zeros(8, device=sys.argv[1])
with torch.cuda.stream(torch.cuda.Stream(sys.argv[1])):
    tensor.add_(1)
"""


@pytest.fixture
def sanitized(device):
    if device == "cpu":
        pytest.skip("the sanitizer needs --device cuda")

    def run(*arguments):
        environment = {**os.environ, "TORCH_CUDA_SANITIZER": "1"}
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return run


def test_it_sees_a_race(sanitized, device):
    assert "CSAN detected a possible data race" in sanitized("-c", RACE, device).stderr


def test_it_sees_none_under_the_models(sanitized, device):
    done = sanitized("-m", "pytest", Path(__file__).with_name("test_model.py"), "--device", device)
    assert done.returncode == 0, done.stdout + done.stderr
