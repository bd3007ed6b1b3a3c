"""Get a process ready to import SGLang with no GPU."""

import os
from importlib import import_module

from kvproof.kit import stand_in_for, stand_in_module

# SGLang reads these as it is imported, so its targets must agree on them.
_ENVIRONMENT = {
    "SGLANG_USE_CPU_ENGINE": "1",
    "SGLANG_USE_MESSAGE_QUEUE_BROADCASTER": "0",  # It would open a socket.
    # Or it imports every model that it has, which takes seconds.
    "SGLANG_EXTERNAL_MODEL_PACKAGE": "kvproof.targets.engines.sglang.server.empty_models",
}
_GPU_PACKAGES = ("triton", "torchvision", "tvm_ffi", "compressed_tensors", "sgl_kernel")
_SERVER_PACKAGES = ("setproctitle", "uvicorn", "fastapi", "starlette")
# They need more packages still, and only requests with media reach them.
_MEDIA_MODULES = (
    "sglang.srt.managers.multimodal_processor",
    "sglang.srt.disaggregation.encoder.receiver",
)


def prepare_imports() -> None:
    """Call this before the first import of SGLang."""
    os.environ.update(_ENVIRONMENT)
    # These look for the absent packages, and must not find the stand-ins.
    import torch._dynamo  # noqa: F401
    import transformers.modeling_utils  # noqa: F401

    absent = stand_in_for(*_GPU_PACKAGES, *_SERVER_PACKAGES)
    if "triton" in absent:  # SGLang asks a driver for its GPU, if there is one.
        import_module("triton.runtime").driver = None  # type: ignore[attr-defined]
    for name in _MEDIA_MODULES:
        stand_in_module(name)
