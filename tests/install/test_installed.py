"""kvproof as a user gets it: in a new environment outside the checkout, with no torch."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCE_FOLDERS = ("harness", "implementation", "kit", "reference", "targets")
BRIEFLY = ("--patience", 1)


def run(*command, cwd, exits=0):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == exits, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A copy, so that what is tested is the working tree, and no build touches it."""
    ignored = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")
    copy = shutil.copytree(ROOT, tmp_path_factory.mktemp("git") / "kvproof", True, ignored)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        run(*git, *arguments, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(repository):
    """It is built from the sdist, so that is tested too."""
    run(sys.executable, "-m", "build", cwd=repository)
    (path,) = repository.glob("dist/*.whl")
    return path


@pytest.fixture(scope="module", params=["wheel", "git"])
def programs(request, repository, tmp_path_factory):
    home = tmp_path_factory.mktemp("environment")
    is_wheel = request.param == "wheel"
    source = request.getfixturevalue("wheel") if is_wheel else f"git+{repository.as_uri()}"
    run(sys.executable, "-m", "venv", "--without-pip", home, cwd=home)
    pip = (sys.executable, "-m", "pip", "--python", home / "bin" / "python")
    run(*pip, "install", "--no-compile", source, cwd=home)
    return home / "bin"


@pytest.fixture
def kvproof(programs, tmp_path):
    return lambda *given, exits=0: run(programs / "kvproof", *given, cwd=tmp_path, exits=exits)


def test_the_wheel_has_every_module_under_the_one_import_name(wheel):
    names = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    sources = [path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*.*")]
    expected = {f"kvproof/{path.relative_to(ROOT)}" for path in sources if path.suffix != ".pyc"}
    assert names == expected | {f"kvproof/{path.name}" for path in ROOT.glob("kvproof/*.*")}


def test_a_bug_is_found_replayed_reported_and_exported(kvproof, tmp_path):
    found = kvproof(
        "check", "planted:clear-hang", "--fail-fast", "--seed", 1, "--json", *BRIEFLY, exits=1
    )
    case = json.loads(found.stdout)["findings"][0]["case"]
    assert "did not return" in kvproof("replay", case, *BRIEFLY, exits=1).stdout
    assert "PASS" in kvproof("replay", case, "--target", "spec").stdout
    kvproof("report", case, "--out", "page.html")
    assert "This breaks terminates" in (tmp_path / "page.html").read_text("utf-8")
    kvproof("export", case, "--out", "test_case.py")
    assert ".clear()" in (tmp_path / "test_case.py").read_text("utf-8")


def test_a_new_adapter_passes_under_its_projects_settings(kvproof, tmp_path):
    kvproof("new", "mine.py")
    settings = '[tool.kvproof]\ntarget = "mine.py:target"\nops = 2000\nseed = 1\n'
    (tmp_path / "pyproject.toml").write_text(settings)
    assert "PASS: no findings on mine.py:target" in kvproof("check").stdout


@pytest.mark.parametrize("driver", ["hypothesis", "exhaustive"])
def test_the_other_drivers_find_a_bug(kvproof, driver):
    arguments = ("--driver", driver, "--fail-fast", "--seed", 1, *BRIEFLY)
    assert "terminates" in kvproof("check", "planted:clear-hang", *arguments, exits=1).stdout


def test_a_trace_is_replayed(kvproof, tmp_path):
    (tmp_path / "trace.jsonl").write_text(2 * f'{{"token_ids": {list(range(40))}}}\n')
    done = kvproof("trace", "trace.jsonl", "--target", "spec", "--json")
    assert json.loads(done.stdout)["hit_tokens"] == 32


def test_builtin_says_what_to_install(kvproof):
    assert "its torch extra" in kvproof("check", "builtin", exits=2).stderr


def test_the_block_manager_needs_no_torch(programs, tmp_path):
    code = "from kvproof import *; print(BlockManager(Config(2, 4)).admit('a', Prompt([1, 2])))"
    assert run(programs / "python", "-c", code, cwd=tmp_path).stdout == "0\n"
