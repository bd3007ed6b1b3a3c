"""Let SGLang be imported where its GPU packages are absent. The scripts call none of them."""

import sys
from importlib.machinery import ModuleSpec
from unittest.mock import MagicMock

import torch._inductor.compile_fx  # These look for the real packages.
import torch.utils.flop_counter  # noqa: F401
import transformers.modeling_utils  # noqa: F401

ABSENT = ("triton", "torchvision", "tvm_ffi", "compressed_tensors", "sgl_kernel")
ABSENT += ("setproctitle", "uvicorn", "fastapi", "starlette")  # Only the HTTP server calls these.


class Absent:
    def find_spec(self, name, *_):
        if name.split(".")[0] in ABSENT:
            return ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        # SGLang subclasses `tvm_ffi.Object`, which a mock would not survive.
        return MagicMock(__path__=[], __version__="0.0.0", Object=type("Object", (), {}))

    def exec_module(self, module):
        pass


sys.meta_path.append(Absent())
