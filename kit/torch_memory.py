"""Plain memory in place of pinned memory and of a GPU's."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any


def cpu_memory() -> AbstractContextManager[object]:
    """Return a context in which tensors that are pinned, or put on CUDA, stay plain CPU tensors.

    Their contents are not simulated: a copy between two of them is made at once.
    """
    mode: AbstractContextManager[object] = _mode_type()()
    return mode


@cache
def _mode_type() -> type[Any]:
    """The class is defined late, since its base is torch's."""
    import torch

    def on_the_cpu(value: object) -> object:
        is_device = isinstance(value, str | torch.device)
        return "cpu" if is_device and str(value).partition(":")[0] == "cuda" else value

    class CpuMemory(torch.overrides.TorchFunctionMode):
        def __torch_function__(
            self,
            function: Callable[..., Any],
            types: object,
            args: Sequence[Any] = (),
            kwargs: Mapping[str, Any] | None = None,
        ) -> Any:
            if function in (torch.Tensor.pin_memory, torch.Tensor.cuda):
                return args[0]
            if function is torch.Tensor.is_pinned:
                return True
            if function is torch.Tensor.record_stream:
                return None
            if function is torch.Tensor.to:
                args = [on_the_cpu(each) for each in args]
            kwargs = {name: value for name, value in (kwargs or {}).items() if name != "pin_memory"}
            if "device" in kwargs:
                kwargs["device"] = on_the_cpu(kwargs["device"])
            return function(*args, **kwargs)

    return CpuMemory
