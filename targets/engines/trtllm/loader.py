"""Import the tree's own modules, without the packages above them, which need a GPU."""

import importlib
import re
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any

from kvproof.reference.target import UsageError
from kvproof.targets.engines.stand_ins import stand_in_for
from kvproof.targets.engines.trtllm import rawref

_PARTS = ("tensorrt_llm", "runtime", "kv_cache_manager_v2")
_TREE = "_block_radix_tree"
_ADVICE = (
    "kvproof is written for the Python tree of TensorRT-LLM 1.3.0rc23. Clone that tag"
    " (git clone --depth 1 -b v1.3.0rc23 https://github.com/NVIDIA/TensorRT-LLM) and pass"
    " --source TensorRT-LLM"
)
NOT_INSTALLED = f"TensorRT-LLM is not installed, and no --source was given. {_ADVICE}"
_serials = count()


@dataclass(frozen=True)
class Modules:
    tree: Any
    life_cycles: Any
    version: str


def installed_folder() -> Path | None:
    spec = find_spec(_PARTS[0])
    return (
        Path(spec.submodule_search_locations[0])
        if spec and spec.submodule_search_locations
        else None
    )


def _package_in(root: Path) -> Path:
    """`root` may be the repository, or any folder from there down to the package."""
    for first in range(len(_PARTS) + 1):
        folder = root.joinpath(*_PARTS[first:])
        if (folder / f"{_TREE}.py").is_file():
            return folder.resolve()
    raise UsageError(f"{root}: found no {'/'.join(_PARTS)}/{_TREE}.py there. {_ADVICE}")


def _version_near(folder: Path) -> str:
    path = folder.parent.parent / "version.py"
    match = path.is_file() and re.search(r'__version__ = "(.+)"', path.read_text(errors="replace"))
    return match[1] if match else "unknown"


def load_modules(source: str | None) -> Modules:
    root = Path(source) if source else installed_folder()
    if root is None:
        raise UsageError(NOT_INSTALLED)
    folder = _package_in(root)
    name = f"kv_cache_manager_v2_{next(_serials)}".removesuffix("_0")
    package = sys.modules[name] = ModuleType(name)
    package.__path__ = [str(folder)]
    sys.modules[f"{name}.rawref"] = vars(package)["rawref"] = rawref
    stand_in_for("cuda")
    try:
        tree = importlib.import_module(f"{name}.{_TREE}")
        life_cycles = importlib.import_module(f"{name}._life_cycle_registry")
        modules = Modules(tree, life_cycles, _version_near(folder))
        for needed in (
            "BlockRadixTree",
            "Block",
            "ReuseScope",
            "UselessBlockError",
            "remove_subtree",
        ):
            getattr(tree, needed)
    except Exception as error:
        raise UsageError(
            f"{folder}: the tree cannot be loaded: {type(error).__name__}: {error}. {_ADVICE}"
        ) from error
    return modules
