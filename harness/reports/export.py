"""A case as a plain pytest function. Every value goes through `ascii`, so text stays text."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from kvproof.harness.cases.case import Breach
from kvproof.harness.cases.ops import Op, name_of
from kvproof.harness.cases.prompts import PromptData, ScopeData
from kvproof.harness.files.case_file import CaseFile
from kvproof.reference.vocabulary import Group

_IMPORTABLE = ("Config", "Group", "Media", "Prompt", "Scope")


def exported_test(saved: CaseFile, target: str, loading: Mapping[str, str]) -> str:
    """Return a test module's source. `loading` holds the keywords for `load_target`."""
    body = "\n".join(_body(saved, target, loading))
    used = [name for name in _IMPORTABLE if f"{name}(" in body]
    lines = [
        f"from kvproof import {', '.join(used)}",
        "from kvproof.testing import checked, load_target",
        "",
        "",
        f"def {_test_name(saved.finding)}():",
    ]
    if saved.finding:
        lines.append(f"    # {saved.finding.message!a}")
    return "\n".join([*lines, body, ""])


def _test_name(breach: Breach | None) -> str:
    if breach is None:
        return "test_case"
    words = re.findall(r"[a-z0-9]+", f"{breach.property} {breach.signature}".lower())
    return f"test_{'_'.join(words)}"


def _body(saved: CaseFile, target: str, loading: Mapping[str, str]) -> list[str]:
    contract = saved.contract  # It also names the variable.
    keywords = "".join(f", {key}={value!a}" for key, value in loading.items())
    lines = [
        f"    config = {_literal(saved.config)}",
        f"    with checked(load_target({target!a}{keywords}), {contract!a}, config) as {contract}:",
    ]
    lines += [f"        {contract}.{_call(op)}" for op in saved.ops]
    if not saved.ops:
        lines.append("        pass  # Leaving the block fills the cache and clears it.")
    return lines


def _call(op: Op) -> str:
    arguments = []
    for field in msgspec.structs.fields(op):
        value = getattr(op, field.name)
        if field.required:
            arguments.append(_literal(value))
        elif value != field.default:
            arguments.append(f"{field.name}={_literal(value)}")
    return f"{name_of(op)}({', '.join(arguments)})"


def _literal(value: Any) -> str:
    """Return the Python expression for a value, in the types of the public API."""
    if isinstance(value, PromptData | ScopeData):
        value = value.build()
    if dataclasses.is_dataclass(value):
        defaults = {field.name: field.default for field in dataclasses.fields(value)}
        return _constructor(value, defaults)
    if hasattr(value, "_fields"):  # A named tuple.
        defaults = {name: value._field_defaults.get(name) for name in value._fields}
        return _constructor(value, defaults)
    if isinstance(value, tuple | list):
        items = ", ".join(map(_literal, value))
        are_groups = any(isinstance(item, Group) for item in value)
        return f"({items},)" if are_groups else f"[{items}]"
    return ascii(value)


def _constructor(value: object, defaults: Mapping[str, object]) -> str:
    """Return the call that builds a record, without the fields that are empty or at default."""
    arguments = []
    for name, default in defaults.items():
        item = getattr(value, name)
        if item not in (default, [], {}):
            arguments.append(f"{name}={_literal(item)}")
    return f"{type(value).__name__}({', '.join(arguments)})"
