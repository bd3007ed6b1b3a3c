"""What a release promises. A line of `public_api.txt` may gain optional parts, and lose nothing."""

import argparse
import dataclasses
import inspect
from pathlib import Path
from typing import get_origin

import kvproof
import kvproof.kit
import kvproof.testing
from kvproof.harness.cases.profile import methods_of
from kvproof.harness.cli.arguments import build_parser
from kvproof.reference.contracts import CAPABILITIES, LOOP_CAPABILITIES, SCHEDULER_CAPABILITIES

NEED_TORCH = ["KVCache", "Layout", "PagedModel"]


def signature(function):
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self" and not parameter.name.startswith("_")
    ]
    return str(inspect.Signature(parameters))


def lines_for(name, value):
    if not callable(value):
        yield f"{name} = {value!r}"
    elif not inspect.isclass(value):
        yield name + signature(value)
    elif issubclass(value, Exception):
        yield f"{name} is a {value.__base__.__name__}"
    else:
        if dataclasses.is_dataclass(value) and value.__name__ == "Rules":
            yield from (f"{name}.{field} = {each!r}" for field, each in vars(value()).items())
        elif not getattr(value, "_is_protocol", False):
            yield name + signature(value).replace(repr(kvproof.Rules()), "Rules()")
        for method in methods_of(value):
            member = getattr(value, method)
            if inspect.isfunction(member) or inspect.ismethod(member):
                yield f"{name}.{method}{signature(member)}"


def public_api():
    for name in [*kvproof.__all__, *NEED_TORCH]:
        yield from lines_for(name, getattr(kvproof, name))
    for name in kvproof.testing.__all__:
        yield from lines_for(f"testing.{name}", getattr(kvproof.testing, name))
    for name, protocol in {**CAPABILITIES, **SCHEDULER_CAPABILITIES}.items():
        yield from lines_for(f"capability {name}", protocol)
    for name, protocol in LOOP_CAPABILITIES.items():
        yield from lines_for(f"loop capability {name}", protocol)
    for name in kvproof.kit.__all__:
        value = getattr(kvproof.kit, name)
        is_alias = get_origin(value) is not None or value is kvproof.kit.INERT
        yield from [f"kit.{name}"] if is_alias else lines_for(f"kit.{name}", value)
    (commands,) = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, parser in commands.choices.items():
        words = [(action.option_strings or [action.dest])[-1] for action in parser._actions[1:]]
        yield f"kvproof {name} {' '.join(words)}"


def test_the_public_api_is_the_pinned_one():
    assert list(public_api()) == Path(__file__).with_name("public_api.txt").read_text().splitlines()


def test_every_public_name_is_in_the_manual(root):
    manual = (root / "docs" / "api.md").read_text()
    names = [*kvproof.__all__, *NEED_TORCH, *kvproof.testing.__all__, *kvproof.kit.__all__]
    assert [name for name in names if f"`{name}" not in manual] == []
