"""What stands in for GPU packages and for GPU memory."""

import importlib
import sys

import pytest
import torch

from kvproof.kit import UsageError, cpu_memory, stand_in_for

ENGINE = """
import no_such_gpu_package.language as language

@language.jit
def kernel(pointer: language.pointer): ...

class Layer(language.Module): ...
"""


def test_an_engine_imports_its_kernels_and_cannot_call_them(tmp_path, monkeypatch):
    (tmp_path / "engine_with_kernels.py").write_text(ENGINE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    assert stand_in_for("no_such_gpu_package", "json") == ["no_such_gpu_package"]
    engine = importlib.import_module("engine_with_kernels")
    assert isinstance(engine.Layer(), engine.Layer)
    with pytest.raises(UsageError, match="the kernel kernel, which is not installed"):
        engine.kernel[4](0)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.tensor([1, 2], pin_memory=True),
        lambda: torch.tensor([1, 2]).pin_memory(),
        lambda: torch.tensor([1, 2]).cuda(non_blocking=True),
        lambda: torch.tensor([1, 2]).to("cuda:1"),
        lambda: torch.tensor([1, 2]).to(device=torch.device("cuda")),
        lambda: torch.arange(1, 3, device="cuda"),
    ],
)
def test_a_pinned_or_cuda_tensor_is_a_plain_one(make):
    with cpu_memory():
        tensor = make()
    assert (tensor.device.type, tensor.tolist()) == ("cpu", [1, 2])
