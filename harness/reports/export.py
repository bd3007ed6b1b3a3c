"""A case as a plain pytest function. Every value goes through `ascii`, so text stays text."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from kvproof.harness.cases.ops import Op, name_of
from kvproof.harness.cases.prompts import PromptData, ScopeData
from kvproof.harness.files.case_file import CaseFile


def _literal(value: Any) -> str:
    if isinstance(value, PromptData | ScopeData):
        value = value.build()
    if dataclasses.is_dataclass(value):
        defaults = {field.name: field.default for field in dataclasses.fields(value)}
    elif hasattr(value, "_fields"):
        defaults = {name: value._field_defaults.get(name) for name in value._fields}
    elif isinstance(value, tuple | list):
        items = ", ".join(map(_literal, value))
        return f"({items},)" if value and dataclasses.is_dataclass(value[0]) else f"[{items}]"
    else:
        return ascii(value)
    given = {name: getattr(value, name) for name in defaults}
    shown = [
        f"{name}={_literal(item)}"
        for name, item in given.items()
        if item not in (defaults[name], [], {})
    ]
    return f"{type(value).__name__}({', '.join(shown)})"


def _call(op: Op) -> str:
    arguments = []
    for field in msgspec.structs.fields(op):
        value = getattr(op, field.name)
        if field.required or value != field.default:
            arguments.append(
                _literal(value) if field.required else f"{field.name}={_literal(value)}"
            )
    return f"{name_of(op)}({', '.join(arguments)})"


def exported_test(saved: CaseFile, target: str, loading: Mapping[str, str]) -> str:
    finding, name = saved.finding, saved.contract
    title = re.sub(
        r"[^a-z0-9]+", "_", f"{finding.property} {finding.signature}".lower() if finding else "case"
    )
    options = "".join(f", {key}={value!a}" for key, value in loading.items())
    body = [
        f"    config = {_literal(saved.config)}",
        f"    with checked(load_target({target!a}{options}), {name!a}, config) as {name}:",
        *(
            [f"        {name}.{_call(op)}" for op in saved.ops]
            or ["        pass  # Leaving the block fills the cache and clears it."]
        ),
    ]
    used = [
        word
        for word in ("Config", "Group", "Media", "Prompt", "Scope")
        if f"{word}(" in "".join(body)
    ]
    return "\n".join(
        [
            f"from kvproof import {', '.join(used)}",
            "from kvproof.testing import checked, load_target",
            "",
            "",
            f"def test_{title.strip('_')}():",
            *([f"    # {finding.message!a}"] if finding else []),
            *body,
            "",
        ]
    )
