"""Find a target's code on disk, and its native parts, without importing any of it."""

import ast
import inspect
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import partial
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from pathlib import Path

from kvproof.harness.cases.results import Subject
from kvproof.harness.execution.registry import is_registered, module_of
from kvproof.reference.target import Target

_NATIVE_SUFFIXES = tuple(EXTENSION_SUFFIXES)
_LOADERS_OF_LIBRARIES = ("ctypes", "cffi")
_FOLDERS_OF_INSTALLS = ("site-packages", "dist-packages")
_NOT_A_PROJECT = (
    Path(sysconfig.get_path("stdlib")).resolve(),
    Path(__file__).resolve().parents[1],  # The harness.
    Path(inspect.getfile(Target)).resolve().parent,  # The vocabulary and the spec.
)


class CodeUnderTest:
    """The targets' `sources`. One that names none has its adapter, and any project it calls."""

    def __init__(
        self, targets: Iterable[tuple[Target, Subject]], places: Iterable[Path] = ()
    ) -> None:
        self.places = list(places)
        self.not_found: list[str] = []
        self.follows_calls = False  # Whether any file of a project counts, once it has run.
        for target, subject in targets:
            self._add_code_of(target, subject)
        self.files = {str(file) for place in self.places for file in python_files(place)}

    def includes(self, file: str) -> bool:
        """Say whether the file with this real path is part of it."""
        return file in self.files or (self.follows_calls and is_of_a_project(Path(file)))

    def _add_code_of(self, target: Target, subject: Subject) -> None:
        for name in target.sources:
            places = places_of(name)
            self.places += places
            if not places:  # Another release of an engine may have moved it.
                self.not_found.append(name)
        if not target.sources:
            self.places += adapter_files(target, subject)
            self.follows_calls = True


def places_of(module: str) -> list[Path]:
    """Return a module's file or a package's folders, or nothing if there is no such name."""
    if module in sys.modules:
        attributes = getattr(sys.modules[module], "__dict__", {})
        return _real(attributes.get("__path__") or [attributes.get("__file__")])
    package, _, last = module.rpartition(".")
    if not last.isidentifier():
        return []
    if not package:
        spec = find_spec(last)  # For a dotted name, this would import the packages above it.
        return _real(spec.submodule_search_locations or [spec.origin]) if spec else []
    names = [last + suffix for suffix in ("", ".py", *_NATIVE_SUFFIXES)]
    return _real(folder / name for folder in places_of(package) for name in names)


def _real(paths: Iterable[str | Path | None]) -> list[Path]:
    return [Path(path).resolve() for path in paths if path and Path(path).exists()]


def adapter_files(target: Target, subject: Subject) -> list[Path]:
    """Return the files that define the target's factories, and the one that the user named."""
    names = [] if is_registered(subject.name) else [module_of(subject.name).__name__]
    for factory in filter(None, (target.cache, target.tree, target.scheduler)):
        while isinstance(factory, partial):
            factory = factory.func
        names.append(getattr(factory, "__module__", ""))
    return _real(getattr(sys.modules.get(name), "__file__", None) for name in names)


def is_of_a_project(path: Path) -> bool:
    """Say whether a file is Python that is not Python's own, installed, or kvproof's harness."""
    is_installed = any(folder in path.parts for folder in _FOLDERS_OF_INSTALLS)
    is_other = is_installed or any(map(path.is_relative_to, _NOT_A_PROJECT))
    return path.suffix == ".py" and not is_other and path.is_file()


def python_files(place: Path) -> Iterator[Path]:
    """Yield the real path of each Python file in a folder, or of the file itself."""
    return (path.resolve() for path in _files(place) if path.suffix == ".py")


def extensions(place: Path) -> Iterator[Path]:
    """Yield each compiled extension in a folder, or the file itself if it is one."""
    return (path for path in _files(place) if path.name.endswith(_NATIVE_SUFFIXES))


def _files(place: Path) -> Iterable[Path]:
    return place.rglob("*.*") if place.is_dir() else [place]


def native_imports(files: Iterable[str]) -> list[str]:
    """Name the packages that these files import, and that have native code or load it."""
    imported = {package for file in files for package in _imported_by(Path(file))}
    others = imported - sys.stdlib_module_names - {"kvproof"}
    native = {name for name in others if any(any(extensions(each)) for each in places_of(name))}
    return sorted(native | imported.intersection(_LOADERS_OF_LIBRARIES))


def _imported_by(file: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
