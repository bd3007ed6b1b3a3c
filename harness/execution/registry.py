"""Find a target by name: through the `kvproof.targets` entry points, in a file or in a module.

An entry point names a module with `load(variant, options) -> Target` and `missing() -> str | None`,
and optionally `VARIANTS`, the names that may follow a colon, and `OPTION_MEANINGS`, a line on each
of its `Rules.options`.
"""

import difflib
import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Collection, Iterator, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from kvproof.harness.cases.results import Subject
from kvproof.harness.execution.adapter_check import check_declarations
from kvproof.reference.target import Target, UsageError


class Listing(NamedTuple):
    """A registered target, and why it cannot be loaded here, if it cannot."""

    name: str
    summary: str
    missing: str | None


def list_targets() -> Iterator[Listing]:
    """Yield every variant of every registered target. No engine is imported."""
    for family, entry in _entry_points().items():
        provider = entry.load()
        missing = provider.missing()
        for name, summary in _summaries(family, provider).items():
            yield Listing(name, summary, missing)


def is_registered(name: str) -> bool:
    """Say whether a name belongs to an entry point, rather than to a user's file or module."""
    family = name.partition(":")[0]
    place = name.rpartition(":")[0]
    return family in _entry_points() and not place.endswith(".py")


def load_target(name: str, options: Mapping[str, str] | None = None) -> tuple[Target, Subject]:
    """Return the target, and the name and flags with which a command would load it again."""
    options = dict(options or {})
    target = _load_registered(name, options) if is_registered(name) else _load_own(name, options)
    flags = []
    for option, value in options.items():
        flags += [f"--{option}", value]
    return target, Subject(name, tuple(flags))


def module_of(name: str) -> ModuleType:
    """Return the module that a loaded target came from: its entry point's, or the user's own."""
    if is_registered(name):
        provider: ModuleType = _entry_points()[name.partition(":")[0]].load()
        return provider
    place = name.rpartition(":")[0]
    return sys.modules[_module_name(Path(place).resolve()) if place.endswith(".py") else place]


def _entry_points() -> dict[str, Any]:
    return {entry.name: entry for entry in entry_points(group="kvproof.targets")}


def _summaries(family: str, provider: Any) -> dict[str, str]:
    """Return a line on each of a provider's targets, by its full name."""
    first_line = (provider.__doc__ or "").partition("\n")[0]
    variants = getattr(provider, "VARIANTS", {"": first_line})
    return {
        f"{family}:{variant}" if variant else family: text for variant, text in variants.items()
    }


def _load_registered(name: str, options: dict[str, str]) -> Target:
    family, _, variant = name.partition(":")
    provider = _entry_points()[family].load()
    if name not in _summaries(family, provider):
        raise _unknown(name)
    _check_options(name, options, accepted=getattr(provider, "OPTIONS", ()))
    target: Target = provider.load(variant, options)
    return target


def _load_own(name: str, options: dict[str, str]) -> Target:
    place, _, attribute = name.rpartition(":")
    if not place or not attribute:
        raise _unknown(name)
    _check_options(name, options, accepted=())
    target = _target_in(_import(place), place, attribute)
    check_declarations(target)
    return target


def _check_options(name: str, options: dict[str, str], accepted: Collection[str]) -> None:
    for option in options:
        if option not in accepted:
            raise UsageError(f"--{option} does not apply to the target {name}")


def _unknown(name: str) -> UsageError:
    if name.endswith(".py"):
        return UsageError(f"name the Target in that file too, as in {name}:target")
    close = difflib.get_close_matches(name, [listing.name for listing in list_targets()], n=1)
    hint = f"Did you mean {close[0]}?" if close else "Use file.py:name or module:name for your own."
    return UsageError(f"there is no target {name!r}; `kvproof targets` lists them. {hint}")


def _import(place: str) -> ModuleType:
    is_file = place.endswith(".py")
    if is_file and not Path(place).is_file():
        raise UsageError(f"{place}: no such file")
    sys.path.append(os.getcwd())
    try:
        return _import_file(Path(place).resolve()) if is_file else importlib.import_module(place)
    except (Exception, SystemExit) as error:
        raise UsageError(
            f"{place}: importing it raised {type(error).__name__}{_place_of(error)}: {error}"
        ) from None


def _module_name(path: Path) -> str:
    return f"_kvproof_{path.stem.replace('.', '_')}"


def _import_file(path: Path) -> ModuleType:
    name = _module_name(path)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    assert spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))  # As for a script, which imports its neighbours.
    spec.loader.exec_module(module)
    return module


def _place_of(error: BaseException) -> str:
    """Return " at file:line" for the last of the user's own frames, if there is one."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename != __file__ and "importlib" not in frame.filename:
            return f" at {frame.filename}:{frame.lineno}"
    return ""


def _target_in(module: ModuleType, place: str, attribute: str) -> Target:
    found = getattr(module, attribute, None)
    if isinstance(found, Target):
        return found
    if isinstance(found, type):  # A bare class is a target with the default rules.
        if hasattr(found, "add_or_get_existing"):
            return Target(tree=found)
        is_scheduler = hasattr(found, "submit") and not hasattr(found, "admit")
        return Target(scheduler=found) if is_scheduler else Target(cache=found)
    if found is None:
        problem = f"has no {attribute!r}"
    else:
        problem = f"has {attribute!r}, but it is not a Target or a class"
    others = [name for name, value in vars(module).items() if isinstance(value, Target)]
    if others:
        fix = f"Did you mean {place}:{others[0]}?"
    else:
        fix = f"Define `{attribute} = kvproof.Target(cache=YourAdapter)`."
    raise UsageError(f"{place} {problem}. {fix}")
