"""Stand in for GPU packages that an engine imports but that its cache never uses."""

import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import FunctionType, ModuleType
from typing import Any

from kvproof.reference.target import UsageError


class _Absent(type):
    """A name that can be subclassed, used in annotations and applied as a decorator."""

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return _absent(f"{cls.__name__}.{name}")

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        is_engines_subclass = cls.__bases__ != (object,)
        if is_engines_subclass:
            return super().__call__(*args, **kwargs)
        if not _is_importing(sys._getframe(1)):
            raise UsageError(
                f"the engine called {cls.__name__}, which is not installed and has only a stand-in"
            )
        is_decorating = args and isinstance(args[0], FunctionType)
        return _absent(f"the kernel {args[0].__name__}") if is_decorating else cls

    def __getitem__(cls, grid: object) -> Any:
        """Allow `kernel[grid]`, as Triton launches one, and `Name[T]` in an annotation."""
        return cls


def _absent(name: str) -> _Absent:
    return _Absent(name, (), {})


def _is_importing(frame: Any) -> bool:
    while frame is not None and frame.f_code.co_name != "_find_and_load":
        frame = frame.f_back
    return frame is not None


class _StandIn(ModuleType):
    """A module that has every name."""

    __version__ = "0.0.0"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        setattr(self, name, _absent(f"{self.__name__}.{name}"))
        return getattr(self, name)


class _Finder(MetaPathFinder, Loader):
    """Answers an import of these packages, or of anything in them, with a stand-in."""

    def __init__(self, packages: Sequence[str]) -> None:
        self._packages = packages

    def find_spec(
        self, fullname: str, path: object = None, target: object = None
    ) -> ModuleSpec | None:
        is_ours = fullname.partition(".")[0] in self._packages
        return ModuleSpec(fullname, self, is_package=True) if is_ours else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _StandIn(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def stand_in_for(*packages: str) -> list[str]:
    """Make importable, and return, those that are not installed. A later call is an error."""
    absent = [name for name in packages if name not in sys.modules and not find_spec(name)]
    sys.meta_path.append(_Finder(absent))
    return absent


def stand_in_module(name: str) -> None:
    """Put a stand-in in the place of one module of an engine, unless it has been imported."""
    sys.modules.setdefault(name, _StandIn(name))
