"""The records of the engines' releases, and what is chosen and installed from them."""

import ast
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from kvproof.reference.target import UsageError
from kvproof.targets import install
from kvproof.targets.engines import releases
from kvproof.targets.engines.vllm import ManagerAdapter
from kvproof.testing import load_target

each_release = pytest.mark.parametrize(
    ("engine", "release"),
    [
        pytest.param(engine, release, id=engine.requirement(release))
        for engine in install.ENGINES
        for release in engine.releases
    ],
)

LOAD_THE_RECORDS = """
import sys
ENGINES_AND_TORCH = ["lmdeploy", "sglang", "tokenspeed_scheduler", "torch", "transformers", "vllm"]
sys.modules.update(dict.fromkeys(ENGINES_AND_TORCH))  # Importing one now raises.
from kvproof.targets.install import ENGINES
print(*(engine.title for engine in ENGINES))
"""


def members_of(protocol):
    return {name for name in (*vars(protocol), *protocol.__annotations__) if name[0] != "_"}


ADAPTER_NEEDS = {
    ("vllm", "cache"): members_of(ManagerAdapter),
    ("vllm", "scheduler"): set(),  # One adapter serves every release that has it.
    ("sglang", "cache"): {"SglangCache"},
    ("sglang", "scheduler"): set(),
    ("transformers", "scheduler"): {"TransformersScheduler"},
    ("lmdeploy", "scheduler"): {"LmdeployScheduler"},
    ("tokenspeed_scheduler", "scheduler"): {"TokenSpeedScheduler"},
}


def names_defined_in(module):
    """Read them from the source, since importing an adapter needs its engine."""
    names = set()
    for statement in ast.parse(Path(find_spec(module).origin).read_text()).body:
        match statement:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                names.add(name)
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                names.add(name)
            case ast.ImportFrom(names=imported):
                names.update(alias.asname or alias.name for alias in imported)
    return names


def test_the_records_load_without_their_engines():
    output = subprocess.check_output([sys.executable, "-c", LOAD_THE_RECORDS], text=True)
    assert {"vLLM", "SGLang"} <= set(output.split())


@each_release
def test_the_record_is_complete(engine, release):
    assert ("full",) in release.layouts
    assert release.contracts
    for contract, options in release.contracts.items():
        assert ADAPTER_NEEDS[engine.module, contract] <= names_defined_in(release.adapter)
        assert all(len(set(values)) > 1 for values in options.values())
    requirements = f"{release.recipe.with_dependencies} {release.recipe.bare}".split()
    assert [Requirement(text) for text in requirements] or release.recipe.is_light


@each_release
def test_the_release_has_tests_and_an_environment_to_run_them(engine, release, root):
    version = Version(release.version)
    folder = f"tests/engines/{engine.title.lower()}_{version.major}_{version.minor}"
    tox = (root / "tox.ini").read_text()
    assert list((root / folder).glob("test_*.py"))
    assert folder in tox
    assert engine.requirement(release) in tox


@pytest.mark.parametrize("engine", install.ENGINES, ids=lambda engine: engine.module)
def test_the_releases_are_newest_first(engine):
    versions = [Version(release.version) for release in engine.releases]
    assert versions == sorted(versions, reverse=True)


def test_every_environment_of_vllm_runs_nightly(root):
    environments = re.findall(r"\[testenv:(vllm.*)\]", (root / "tox.ini").read_text())
    nightly = (root / ".github" / "workflows" / "nightly.yml").read_text()
    (matrix,) = re.findall(r"environment: \[(.*)\]", nightly)
    assert sorted(matrix.split(", ")) == sorted(environments)


@each_release
def test_a_tested_version_gets_its_own_record(engine, release):
    """This fails if two releases are of one series."""
    assert engine.release_for(release.version) is release


@pytest.mark.parametrize(
    ("version", "chosen"),
    [
        ("0.1.dev1+g1234567", "0.35.0"),
        ("0.0.0.dev0", "0.35.0"),
        ("0.9.2", "0.16.0"),
        ("0.16.1", "0.16.0"),
        ("0.25.1", "0.16.0"),
        ("0.26.0", "0.35.0"),
        ("0.34.9", "0.35.0"),
        ("0.35.0.dev7+g1234567", "0.35.0"),
        ("0.35.0rc1", "0.35.0"),
        ("0.35.0+cpu", "0.35.0"),
        ("0.36.0rc1.dev12+gabc", "0.35.0"),
        ("0.100.0", "0.35.0"),
        ("1.0", "0.35.0"),
        ("dev", "0.35.0"),
    ],
)
def test_another_version_is_treated_as(version, chosen):
    two = tuple(each for each in install.VLLM.releases if each.version in ("0.35.0", "0.16.0"))
    assert releases.Engine("vLLM", "vllm", two).release_for(version).version == chosen


def test_of_two_releases_that_are_as_near_the_newer_is_chosen():
    assert install.VLLM.release_for("0.27.1").version == "0.30.0"


def test_a_contract_that_the_release_does_not_serve_is_refused(monkeypatch):
    installed = releases.Installed("0.17.0", install.VLLM.release_for("0.17.0"), adapter=None)
    monkeypatch.setattr(releases.Engine, "missing", lambda engine: None)
    monkeypatch.setattr(releases.Engine, "installed_release", lambda engine: installed)
    monkeypatch.setattr(releases.os, "environ", {})  # Loading an engine sets variables.
    with pytest.raises(UsageError, match=r"vllm-scheduler does not run on vLLM 0\.17\.0"):
        load_target("vllm-scheduler")


@pytest.fixture
def pip_calls(monkeypatch):
    calls = []

    def call(command):
        calls.append(command)
        return 0

    monkeypatch.setattr(install, "find_spec", lambda module: object())
    monkeypatch.setattr(install.subprocess, "call", call)
    return calls


@each_release
def test_only_a_light_engine_is_installed_with_its_dependencies(engine, release, pip_calls):
    assert install.main([engine.requirement(release)]) == 0
    if release.recipe.is_light:
        (only,) = pip_calls
        assert only[-2:] == ["--no-warn-conflicts", engine.requirement(release)]
        return
    first, second = pip_calls
    assert "--no-deps" not in first
    assert set(release.recipe.with_dependencies.split()) <= set(first)
    bare = second[second.index("--no-deps") + 1 :]
    assert bare == [engine.requirement(release), *release.recipe.bare.split()]


@pytest.mark.parametrize(("name", "code"), [("tokenspeed-scheduler", 0), ("lmdeploy==0.18.0", 2)])
def test_torch_is_asked_for_only_if_the_engine_needs_it(name, code, pip_calls, monkeypatch):
    monkeypatch.setattr(install, "find_spec", lambda module: None)
    assert install.main([name]) == code


def test_no_version_installs_the_newest_with_the_newest_recipe(pip_calls):
    recipe = install.VLLM.releases[0].recipe
    assert install.main(["vllm"]) == 0
    first, second = pip_calls
    assert set(recipe.with_dependencies.split()) <= set(first)
    assert second[second.index("--upgrade") + 1 :] == ["--no-deps", "vllm", *recipe.bare.split()]


@pytest.mark.parametrize("names", [[], ["trtllm"], ["vllm==0.35.0", "vllm==0.1.0"]], ids=str)
def test_an_unknown_release_installs_nothing_and_lists_the_known_ones(names, pip_calls, capsys):
    assert (install.main(names), pip_calls) == (2, [])
    listed = capsys.readouterr().err.strip().rpartition(": ")[2].split(", ")
    assert {"vllm==0.35.0", "vllm==0.16.0", "sglang==1.0.1"} <= set(listed)
