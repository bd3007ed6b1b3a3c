"""Defaults from `[tool.kvproof]` in the nearest `pyproject.toml`."""

import difflib
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from kvproof.harness.cases.case import Driver
from kvproof.harness.files.reading import convert, read_toml
from kvproof.reference.target import UsageError

PATH_SETTINGS = ("out", "baseline", "junit")

# The flags of the same names have these types too.
Positive = Annotated[int, Meta(ge=1)]
Seed = Annotated[int, Meta(ge=0)]
Jobs = Annotated[int, Meta(ge=1, le=1024)]

_Seconds = Annotated[float, Meta(gt=0, le=10**7)]
_Name = Annotated[str, Meta(min_length=1)]


class Settings(Struct, frozen=True):
    """Each field stands in for the flag of its name. It is None if the file leaves it out."""

    target: _Name | None = None
    driver: Driver | None = None
    seconds: _Seconds | None = None
    ops: Positive | None = None
    seed: Seed | None = None
    jobs: Jobs | None = None
    patience: _Seconds | None = None
    out: _Name | None = None
    baseline: _Name | None = None
    known_bugs: bool | None = None
    junit: _Name | None = None
    options: dict[str, bool | int | str] | None = None  # Each stands in for one `--option`.


def read_settings(folder: Path) -> Settings:
    """Read the settings that apply in a folder. Paths in the file count from its own folder."""
    path = _nearest_pyproject(folder)
    if path is None:
        return Settings()
    tools = read_toml(path).get("tool", {})
    table = tools.get("kvproof", {}) if isinstance(tools, dict) else {}
    place = f"{path}: [tool.kvproof]"
    settings = convert(table, Settings, place)
    _refuse_unknown_keys(table, place)
    if path.parent == folder:
        return settings
    return _with_paths_from(path.parent, settings)


def _nearest_pyproject(folder: Path) -> Path | None:
    for parent in (folder, *folder.parents):
        path = parent / "pyproject.toml"
        if path.is_file():
            return path
    return None


def _refuse_unknown_keys(table: dict[str, object], place: str) -> None:
    names = Settings.__struct_fields__
    unknown = table.keys() - set(names)
    if not unknown:
        return
    key = min(unknown)
    if close := difflib.get_close_matches(key.lower(), names, n=1):
        hint = f"did you mean {close[0]!r}?"
    else:
        hint = f"the settings are {', '.join(names)}"
    raise UsageError(f"{place}: unknown setting {key!r}; {hint}")


def _with_paths_from(folder: Path, settings: Settings) -> Settings:
    paths = {name: getattr(settings, name) for name in PATH_SETTINGS}
    if settings.target and ".py:" in settings.target:
        paths["target"] = settings.target
    return replace(settings, **{name: str(folder / path) for name, path in paths.items() if path})
