"""The manual's examples run. Each page's blocks run in order, in a folder of its own."""

import os
import re
import shlex
import subprocess
import sys
from dataclasses import fields
from pathlib import Path
from typing import get_args

import pytest

from kvproof import Rules
from kvproof.harness.cases.ops import Op, name_of
from kvproof.harness.cases.profile import methods_of
from kvproof.harness.cases.violation import PROPERTIES
from kvproof.harness.cli.arguments import build_parser
from kvproof.kit import Device
from kvproof.reference.contracts import ALL_CAPABILITIES

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RUNNABLE = "console|python|toml|json"
SLOW_PAGES = (
    "ci.md",
    "embedding.md",
    "models.md",
    "own-loop.md",
    "reading-a-finding.md",
    "your-cache.md",
    "your-scheduler.md",
)


def blocks_of(page, languages):
    return re.findall(rf"^```({languages})\n(.*?)^```$", page.read_text(), re.M | re.S)


def pages_with(languages, slow=()):
    pages = [
        pytest.param(page, id=page.name, marks=[pytest.mark.long] * (page.name in slow))
        for page in PAGES
        if blocks_of(page, languages)
    ]
    return pytest.mark.parametrize("page", pages)


def output_of(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": folder, "env": {**os.environ, "PATH": path}, "capture_output": True}
    done = subprocess.run(command, shell=True, text=True, **options)
    assert done.returncode == ("FAIL: " in done.stdout), done.stdout + done.stderr
    return done.stdout


def run_console(text, folder):
    """What follows a `$` line is its output, in which `...` stands for anything."""
    for command, expected in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.M):
        pattern = ".*".join(map(re.escape, re.split(r"^\.\.\.\n|\.\.\.\n?", expected, flags=re.M)))
        output = output_of(command, folder)
        assert re.fullmatch(pattern, output, re.S), f"{command}\n{output}"


@pages_with(RUNNABLE, slow=SLOW_PAGES)
def test_the_examples_run(page, tmp_path):
    for language, text in blocks_of(page, RUNNABLE):
        if named := re.match(r"# (\w+\.\w+)\n", text):
            (tmp_path / named[1]).write_text(text)
        elif language == "json":
            (tmp_path / "case.json").write_text(text)
            if '"target"' in text:
                assert "FINDING" in output_of("kvproof replay case.json", tmp_path)
        elif language == "python":
            output_of(f"python -c {shlex.quote(text)}", tmp_path)
        else:
            assert language == "console"
            run_console(text, tmp_path)


@pages_with("sh")
def test_the_long_commands_are_well_formed(page):
    """They install things or take minutes, so they are only parsed."""
    for _, text in blocks_of(page, "sh"):
        for words in map(shlex.split, re.split(r"&&|\n", text.strip())):
            if words[0] == "kvproof":
                build_parser().parse_args(words[1:])
            elif words[:2] == ["tox", "-e"]:
                assert f"[testenv:{words[2]}]" in (ROOT / "tox.ini").read_text()
            else:
                assert words[0] in (".", "pip", "pytest", "python", "python3", "tox")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / (path or page.name)
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower().replace(".", ""), re.M)
            assert anchor in [heading.replace(" ", "-") for heading in headings]


def test_every_rule_property_capability_and_op_is_described():
    pages = ("contracts.md", "formats.md", "own-loop.md")
    text = "".join((ROOT / "docs" / name).read_text() for name in pages)
    names = [*PROPERTIES, *(field.name for field in fields(Rules)), *map(name_of, get_args(Op))]
    protocols = [*ALL_CAPABILITIES.values(), Device]
    names += [method for protocol in protocols for method in methods_of(protocol)]
    assert [name for name in names if not re.search(f"`{name}[`(]", text)] == []
