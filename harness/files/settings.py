"""Defaults from `[tool.kvproof]` in the nearest `pyproject.toml`."""

import difflib
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from kvproof.harness.cases.case import Driver
from kvproof.harness.files.reading import convert, read_toml
from kvproof.reference.target import UsageError

Seconds = Annotated[float, Meta(gt=0, le=10**7)]
Name = Annotated[str, Meta(min_length=1)]


class Settings(Struct, frozen=True):
    target: Name | None = None
    driver: Driver | None = None
    seconds: Seconds | None = None
    ops: Annotated[int, Meta(ge=1)] | None = None
    seed: Annotated[int, Meta(ge=0)] | None = None
    jobs: Annotated[int, Meta(ge=1, le=1024)] | None = None
    patience: Seconds | None = None
    out: Name | None = None
    baseline: Name | None = None
    junit: Name | None = None


def read_settings(folder: Path) -> Settings:
    """Paths in the file count from the file's own folder."""
    paths = (parent / "pyproject.toml" for parent in (folder, *folder.parents))
    path = next((path for path in paths if path.is_file()), None)
    if path is None:
        return Settings()
    tools = read_toml(path).get("tool", {})
    table = tools.get("kvproof", {}) if isinstance(tools, dict) else {}
    place = f"{path}: [tool.kvproof]"
    settings = convert(table, Settings, place)
    for key in sorted(table.keys() - set(Settings.__struct_fields__)):
        close = difflib.get_close_matches(key.lower(), Settings.__struct_fields__, n=1)
        hint = (
            f"did you mean {close[0]!r}?"
            if close
            else f"the settings are {', '.join(Settings.__struct_fields__)}"
        )
        raise UsageError(f"{place}: unknown setting {key!r}; {hint}")
    if path.parent == folder:
        return settings
    located = [name for name in ("out", "baseline", "junit") if getattr(settings, name)]
    located += ["target"] if ".py:" in (settings.target or "") else []
    return replace(
        settings, **{name: str(path.parent / getattr(settings, name)) for name in located}
    )
