"""`--changed`, `replay --on-base`, and the manual's commands that use them on a git history."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

MANUAL = (Path(__file__).parents[3] / "docs" / "ci.md").read_text()
CACHE = '''\
from kvproof import Rules, Target
from kvproof.reference.tree import SpecTree

class Tree(SpecTree):
    def clear(self):
        """Forget all."""
        count = 0
        super().clear()

    def remove(self, prompt):
        super().remove(prompt)

target = Target(tree=Tree, rules=Rules(scope_fields=("salt",)))
'''
BREAK_CLEAR = ("count = 0", "count = 1 // 0")
BREAK_REMOVE = ("super().remove(prompt)", "super().remove(prompt); assert not prompt.scope.salt")
HARMLESS = ("Forget all.", "Forget it all.")
SHORT = ("--seed", 1, "--ops", 600)


class Repository:
    def __init__(self, folder):
        self.folder = folder
        self.cache = folder / "my_cache.py"
        self.cache.write_text(CACHE)
        self.git("init")
        self.commit()

    def git(self, *arguments):
        author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        command = ["git", *author, "-c", "commit.gpgsign=false", *arguments]
        return subprocess.check_output(command, cwd=self.folder, text=True).strip()

    def edit(self, old, new):
        assert old in self.cache.read_text()
        self.cache.write_text(self.cache.read_text().replace(old, new))

    def commit(self, *edits):
        for old, new in edits:
            self.edit(old, new)
        self.git("add", "*.py")
        self.git("commit", "--allow-empty", "-m", "Change")
        return self.git("rev-parse", "HEAD")

    def shell(self, script):
        """Run a script as GitHub does. There is nothing for pip to install."""
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = {**os.environ, "PATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
        command = ["bash", "-e", "-c", "pip() { :; }\n" + script]
        return subprocess.run(
            command, cwd=self.folder, env=environment, capture_output=True, text=True
        )


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path)


@pytest.fixture
def changed(cli):
    def run(revision="HEAD", target="my_cache.py:target"):
        return cli("check", target, *SHORT, f"--changed={revision}", "--json")

    return run


def test_it_lists_the_changed_statements_that_never_ran(repository, changed):
    new = """if len(
            self.snapshot()
        ) > 10**6:
            # No.
            return"""
    repository.commit(("count = 0", new), HARMLESS)
    done = changed("HEAD^")
    assert done.value["changed"] == {
        "my_cache.py": {"statements": 2, "reached": 1, "missing": [11]}
    }
    assert "changed: 1 of 2 changed statements ran\n  never ran: my_cache.py:11\n" in done.stderr


def test_a_removal_counts_as_a_change_of_its_neighbours(repository, changed):
    repository.edit("        count = 0\n", "")
    assert changed().value["changed"]["my_cache.py"] == {
        "statements": 1,
        "reached": 1,
        "missing": [],
    }


def test_a_renamed_file_has_changed_only_where_it_differs(repository, changed):
    repository.edit("count = 0", "count = 1")
    repository.git("mv", "my_cache.py", "a [new] näme.py")
    repository.git("config", "diff.noprefix", "true")
    repository.git("config", "color.ui", "always")
    result = changed(target="a [new] näme.py:target").value
    assert result["changed"] == {"a [new] näme.py": {"statements": 1, "reached": 1, "missing": []}}


def test_an_installed_copy_counts_only_while_it_is_the_same(repository, changed, tmp_path):
    repository.edit("count = 0", "count = 1")
    (tmp_path / "installed").mkdir()
    shutil.copy(repository.cache, tmp_path / "installed")
    assert changed(target="installed/my_cache.py:target").value["changed"]["my_cache.py"]["reached"]
    repository.edit("count = 1", "count = 2")
    result = changed(target="installed/my_cache.py:target").value
    assert result["changed"] == {}
    assert any(notice.endswith("a copy that differs: my_cache.py") for notice in result["notices"])


def test_it_names_the_changes_that_it_cannot_see(repository, changed, tmp_path):
    (tmp_path / "core.rs").write_text("fn main() {}")
    (tmp_path / "broken.py").write_text("def (")
    repository.git("add", "core.rs", "broken.py")
    notice = "--changed leaves out 2 changed files with no Python to probe: broken.py, core.rs"
    assert notice in changed().value["notices"]


@pytest.mark.parametrize("revision", ["main-of-another", "--output=written", ""])
def test_an_unknown_revision_is_bad_usage(repository, changed, revision, tmp_path):
    done = changed(revision)
    assert done.returncode == 2
    assert "has no such commit" in done.stderr
    assert not (tmp_path / "written").exists()


def test_outside_a_repository_it_is_bad_usage(cli, tmp_path):
    done = cli(
        "check", "spec", "--changed", "HEAD", env={"GIT_CEILING_DIRECTORIES": str(tmp_path.parent)}
    )
    assert done.returncode == 2
    assert "--changed HEAD: git says: " in done.stderr


@pytest.mark.parametrize(
    ("on_the_base", "in_the_change", "code", "verdicts"),
    [
        ([], [HARMLESS], 0, []),
        ([], [BREAK_CLEAR], 1, ["fail"]),
        ([BREAK_REMOVE], [HARMLESS], 0, ["known"]),
        ([BREAK_REMOVE], [BREAK_CLEAR], 1, ["fail", "known"]),
        ([], [("class Tree", "class")], 1, []),
    ],
)
def test_the_manuals_gate_fails_only_for_what_the_base_lacks(
    repository, on_the_base, in_the_change, code, verdicts
):
    repository.commit(*on_the_base)
    repository.commit(*in_the_change)
    script = textwrap.dedent(re.search(r"run: \|\n((?: {10}.*\n)+)", MANUAL)[1])
    done = repository.shell(script.replace("--seconds 120", "--ops 1500"))
    assert done.returncode == code, done.stdout + done.stderr
    assert sorted(re.findall(r"^(\w+): kvproof-cases/", done.stdout, re.M)) == verdicts


def test_a_case_that_fails_in_another_way_on_the_base_is_the_changes(repository, cli):
    repository.edit(*BREAK_CLEAR)
    cli("check", "my_cache.py:target", *SHORT)
    repository.edit("1 // 0", "[][0]")
    done = cli("replay", "kvproof-cases", "--target", "my_cache.py:target", "--on-base", "--json")
    assert done.returncode == 1
    assert "ZeroDivisionError" in done.value["findings"][0]["signature"]


def test_a_case_with_no_finding_cannot_be_compared(cli):
    cli("check", "spec", "--ops", 10, "--corpus", "corpus")
    done = cli("replay", "corpus", "--on-base")
    assert done.returncode == 2
    assert "at finding: there is none" in done.stderr


def test_the_manuals_bisection_names_the_commit_and_skips_one_that_cannot_run(repository, cli):
    good = repository.commit()
    repository.commit(("class Tree", "klass Tree"))
    repository.commit(HARMLESS)
    repository.commit(("klass Tree", "class Tree"))
    culprit = repository.commit(BREAK_REMOVE)
    repository.commit()
    (finding,) = cli("check", "my_cache.py:target", *SHORT, "--json").value["findings"]
    script = re.search(r"```bash\n(git bisect.*?)```", MANUAL, re.S)[1]
    done = repository.shell(script.replace("GOOD", good).replace("CASE", finding["case"]))
    assert f"{culprit} is the first bad commit" in done.stdout
    assert "# skip: " in repository.git("bisect", "log")
