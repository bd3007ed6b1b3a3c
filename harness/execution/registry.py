"""Find a target by name: through the `kvproof.targets` entry points, in a file or in a module.

An entry point names a module with `load(variant, options) -> Target` and `missing() -> str | None`,
and optionally `VARIANTS`, the names that may follow a colon.
"""

import difflib
import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from kvproof.harness.cases.results import Subject
from kvproof.harness.execution.adapter_check import check_declarations
from kvproof.reference.target import Target, UsageError


class Listing(NamedTuple):
    name: str
    summary: str
    missing: str | None


def _providers() -> dict[str, Any]:
    return {entry.name: entry for entry in entry_points(group="kvproof.targets")}


def _names(family: str, provider: Any) -> dict[str, str]:
    summary = (provider.__doc__ or "").partition("\n")[0]
    variants = getattr(provider, "VARIANTS", {"": summary})
    return {
        f"{family}:{variant}" if variant else family: text for variant, text in variants.items()
    }


def list_targets() -> Iterator[Listing]:
    for family, entry in _providers().items():
        provider = entry.load()
        missing = provider.missing()
        yield from (
            Listing(name, summary, missing) for name, summary in _names(family, provider).items()
        )


def is_registered(name: str) -> bool:
    return name.partition(":")[0] in _providers() and not name.rpartition(":")[0].endswith(".py")


def load_target(name: str, options: Mapping[str, str] | None = None) -> tuple[Target, Subject]:
    options = dict(options or {})
    flags = tuple(word for key, value in options.items() for word in (f"--{key}", value))
    family, _, variant = name.partition(":")
    if is_registered(name):
        provider = _providers()[family].load()
        if name not in _names(family, provider):
            raise _unknown(name)
        for option in options.keys() - set(getattr(provider, "OPTIONS", ())):
            raise UsageError(f"--{option} does not apply to the target {name}")
        return provider.load(variant, options), Subject(name, flags)
    place, _, attribute = name.rpartition(":")
    if not place or not attribute:
        raise _unknown(name)
    if options:
        raise UsageError(f"{flags[0]} does not apply to the target {name}")
    target = _target_in(_import(place), place, attribute)
    check_declarations(target)
    return target, Subject(name)


def _unknown(name: str) -> UsageError:
    if name.endswith(".py"):
        return UsageError(f"name the Target in that file too, as in {name}:target")
    close = difflib.get_close_matches(name, [listing.name for listing in list_targets()], n=1)
    hint = f"Did you mean {close[0]}?" if close else "Use file.py:name or module:name for your own."
    return UsageError(f"there is no target {name!r}; `kvproof targets` lists them. {hint}")


def _import(place: str) -> ModuleType:
    path = Path(place).resolve()
    if place.endswith(".py") and not path.is_file():
        raise UsageError(f"{place}: no such file")
    sys.path.append(os.getcwd())
    try:
        if not place.endswith(".py"):
            return importlib.import_module(place)
        spec = importlib.util.spec_from_file_location(
            f"_kvproof_{path.stem.replace('.', '_')}", path
        )
        assert spec
        assert spec.loader
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        sys.path.insert(0, str(path.parent))  # As for a script, which imports its neighbours.
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        frames = [
            f
            for f in traceback.extract_tb(error.__traceback__)[1:]
            if "importlib" not in f.filename
        ]
        where = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
        raise UsageError(
            f"{place}: importing it raised {type(error).__name__}{where}: {error}"
        ) from None
    return module


def _target_in(module: ModuleType, place: str, attribute: str) -> Target:
    found = getattr(module, attribute, None)
    if isinstance(found, Target):
        return found
    if isinstance(found, type):  # A bare class is a target with the default rules.
        return Target(tree=found) if hasattr(found, "add_or_get_existing") else Target(cache=found)
    others = [name for name, value in vars(module).items() if isinstance(value, Target)]
    fix = (
        f"Did you mean {place}:{others[0]}?"
        if others
        else f"Define `{attribute} = kvproof.Target(cache=YourAdapter)`."
    )
    problem = (
        f"has no {attribute!r}"
        if found is None
        else f"has {attribute!r}, but it is not a Target or a class"
    )
    raise UsageError(f"{place} {problem}. {fix}")
