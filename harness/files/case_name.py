"""Name a case's file by its contents, so that runs can share a folder."""

import dataclasses
import hashlib
import json
import re
from functools import cache
from typing import Any

import msgspec

from kvproof.harness.cases.case import Case

_TARGET_CHARACTERS_MAX = 60


def case_name(target: str, property: str, case: Case) -> str:
    """Return `TARGET-PROPERTY-DIGEST.json`, in which only equal cases share a digest."""
    encoded = json.dumps([target, _without_defaults(case)], sort_keys=True)
    digest = hashlib.sha256(encoded.encode()).hexdigest()[:10]
    return f"{_slug(target)}-{property}-{digest}.json"


def _slug(target: str) -> str:
    without_folders = target.rpartition("/")[2]
    slug = re.sub(r"[^A-Za-z0-9]+", "-", without_folders).strip("-")
    return slug[:_TARGET_CHARACTERS_MAX] or "case"


def _without_defaults(value: Any) -> Any:
    """Return JSON data with no field that equals its default, so a new field renames nothing.

    msgspec's `omit_defaults` is not enough. It does not apply to a dataclass such as `Config`, and
    it keeps a value that equals the default but is another object.
    """
    if isinstance(value, tuple):
        return [_without_defaults(item) for item in value]
    if not isinstance(value, msgspec.Struct) and not dataclasses.is_dataclass(value):
        return value
    kind: type = type(value)
    data = {
        name: _without_defaults(getattr(value, name))
        for name, default in _defaults_of(kind).items()
        if getattr(value, name) != default
    }
    if isinstance(value, msgspec.Struct) and value.__struct_config__.tag:
        data["op"] = value.__struct_config__.tag
    return data


@cache
def _defaults_of(kind: type) -> dict[str, object]:
    """Map each field to its default. A required field has a marker, which equals no value."""
    is_struct = issubclass(kind, msgspec.Struct)
    fields: Any = msgspec.structs.fields(kind) if is_struct else dataclasses.fields(kind)
    return {
        field.name: field.default_factory() if callable(field.default_factory) else field.default
        for field in fields
    }
