"""Load TensorRT-LLM's BlockRadixTree from the source folder in argv[1], without a GPU.

The packages above the tree are never imported, and `cuda` and the C extension `rawref` are
replaced. A source that cannot be loaded exits with 2, because 1 means that the bug is present.
"""

import importlib
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

PACKAGE = "kv_cache_manager_v2"


class Reference:
    """`rawref.ref`: gives its target until invalidated. A target has at most one."""

    def __new__(cls, target=None):
        existing = getattr(target, "__rawref__", None)
        if existing is not None and existing() is not None:
            return existing
        reference = super().__new__(cls)
        reference.target = target
        if target is not None:
            target.__rawref__ = reference
        return reference

    def __class_getitem__(cls, _):
        return cls

    def __call__(self):
        return self.target

    def invalidate(self):
        self.target = None


def _cuda_type(name):
    """Until a GPU is used, CUDA's names are needed only as types."""
    if name.startswith("__"):
        raise AttributeError(name)
    return type(name, (), {})


def _add_module(name, **members):
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(members)
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)


def _give_up(message):
    print(message, file=sys.stderr)
    sys.exit(2)


def empty_tree(tokens_per_block):
    """Return the tree's module and a tree for a model with no layers, which needs no pages."""
    if len(sys.argv) != 2:
        _give_up(f"usage: python {sys.argv[0]} TENSORRT_LLM_SOURCE")
    folder = Path(sys.argv[1], "tensorrt_llm", "runtime", PACKAGE)
    for name in ("cuda", "cuda.bindings", "cuda.bindings.driver", "cuda.bindings.runtime"):
        _add_module(name, __getattr__=_cuda_type)
    _add_module(PACKAGE, __path__=[str(folder)])
    _add_module(f"{PACKAGE}.rawref", ref=Reference, NULL=Reference())
    try:
        module = importlib.import_module(f"{PACKAGE}._block_radix_tree")
        config = SimpleNamespace(layers=[], tokens_per_block=tokens_per_block)
        return module, module.BlockRadixTree(module.LifeCycleRegistry(config), tokens_per_block)
    except Exception as error:
        _give_up(f"{folder}: the tree cannot be loaded: {type(error).__name__}: {error}")
