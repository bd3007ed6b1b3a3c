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

from kvproof.kit import UsageError, stand_in_for
from kvproof.targets.engines.trtllm import rawref

_PARTS = ("tensorrt_llm", "runtime", "kv_cache_manager_v2")
_TREE = "_block_radix_tree"
_NAMES_USED = ("BlockRadixTree", "Block", "ReuseScope", "UselessBlockError", "remove_subtree")
_LAST_RELEASE = "1.3.0rc23"
_ADVICE = (
    f"kvproof is written for the Python tree of TensorRT-LLM {_LAST_RELEASE}. Clone that tag"
    f" (git clone --depth 1 -b v{_LAST_RELEASE} https://github.com/NVIDIA/TensorRT-LLM) and pass"
    " --source TensorRT-LLM"
)
NOT_INSTALLED = f"TensorRT-LLM is not installed, and no --source was given. {_ADVICE}"
_serials = count()


@dataclass(frozen=True)
class Modules:
    """The two modules of TensorRT-LLM that the adapter calls, and their version."""

    tree: Any
    life_cycles: Any
    version: str


def installed_folder() -> Path | None:
    """Return where `tensorrt_llm` is installed, without importing it."""
    spec = find_spec(_PARTS[0])
    if spec is None or not spec.submodule_search_locations:
        return None
    return Path(spec.submodule_search_locations[0])


def _package_in(root: Path) -> Path:
    """`root` may be the repository, or any folder from there down to the package."""
    for first in range(len(_PARTS) + 1):
        folder = root.joinpath(*_PARTS[first:])
        if (folder / f"{_TREE}.py").is_file():
            return folder.resolve()
    for package in (root / _PARTS[0], root):
        if package.resolve().name == _PARTS[0] and (package / "version.py").is_file():
            raise UsageError(
                f"{root}: TensorRT-LLM {_version_of(package)} does not have the Python KV cache"
                f" manager, which a C++ one has replaced. The last release known to have it is"
                f" {_LAST_RELEASE}. {_ADVICE}"
            )
    raise UsageError(f"{root}: found no {'/'.join(_PARTS)}/{_TREE}.py there. {_ADVICE}")


def _version_of(package: Path) -> str:
    path = package / "version.py"
    if not path.is_file():
        return "unknown"
    match = re.search(r'__version__ = "(.+)"', path.read_text(errors="replace"))
    return match[1] if match else "unknown"


def _register_package(folder: Path) -> str:
    """Make the folder a top-level package, without running its `__init__`, and return its name."""
    serial = next(_serials)  # Each load has a name of its own, so that two sources never mix.
    name = f"kv_cache_manager_v2_{serial}" if serial else "kv_cache_manager_v2"
    package = ModuleType(name)
    package.__path__ = [str(folder)]
    vars(package)["rawref"] = rawref
    sys.modules[name] = package
    sys.modules[f"{name}.rawref"] = rawref
    return name


def load_modules(source: str | None) -> Modules:
    """Import the tree from `source`, or else from the installation, or raise `UsageError`."""
    root = Path(source) if source else installed_folder()
    if root is None:
        raise UsageError(NOT_INSTALLED)
    folder = _package_in(root)
    name = _register_package(folder)
    stand_in_for("cuda")
    try:
        tree = importlib.import_module(f"{name}.{_TREE}")
        life_cycles = importlib.import_module(f"{name}._life_cycle_registry")
        modules = Modules(tree, life_cycles, _version_of(folder.parent.parent))
        for needed in _NAMES_USED:
            getattr(tree, needed)  # Raises if the interface has moved.
    except Exception as error:
        raise UsageError(
            f"{folder}: the tree cannot be loaded: {type(error).__name__}: {error}. {_ADVICE}"
        ) from error
    return modules
