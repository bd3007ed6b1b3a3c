"""`--coverage`, as a user runs it."""

import re
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest
from coverage import CoverageData

from kvproof.harness.execution.registry import load_target
from kvproof.harness.execution.sources import places_of

ADAPTERS = Path(__file__).parents[2] / "adapters"
MISBEHAVING = (ADAPTERS / "misbehaving.py").resolve()
SHORT = ("--seed", 1, "--ops", 300)

ADAPTER = """
import json
from kvproof import Target
from kvproof.reference.tree import SpecTree
import project.books

class Tree(SpecTree):
    def clear(self):
        json.dumps(project.books.count([1]))
        super().clear()

target = Target(tree=Tree)
named = Target(tree=Tree, sources=("project", "unimported.part", "absent.part"))
"""
BOOKS = '''LIMIT = 3

def count(items):
    """No statement."""
    if not items:
        return 0
    return len(
        items
    )

class Ledger:
    def small(self):
        return 1

    def large(self):
        def inner():
            return 2
        return inner
'''


@pytest.fixture
def project(tmp_path):
    files = {
        "mine.py": ADAPTER,
        "project/__init__.py": "",
        "project/books.py": BOOKS,
        "project/idle.py": "def idle():\n    return 1\n",
        "unimported/__init__.py": "raise SystemExit('it was imported')",
        "unimported/part.py": "def part():\n    return 1\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path.resolve()


def by_name(done):
    return {Path(path).name: counts for path, counts in done.value["coverage"].items()}


def line_of(text):
    return 1 + MISBEHAVING.read_text().splitlines().index(text)


def test_by_default_it_measures_the_adapter_and_the_project_files_that_ran(cli, project):
    done = cli("check", "mine.py:target", *SHORT, "--jobs", 2, "--coverage", "--json")
    assert done.value["coverage"] == {
        str(project / "mine.py"): {"statements": 2, "reached": 2, "missing": []},
        str(project / "project/books.py"): {
            "statements": 7,
            "reached": 2,
            "missing": [6, 13, 16, 17, 18],
        },
    }
    assert done.value["notices"] == []
    assert "coverage: 44% of the statements inside functions ran, 4 of 9" in done.stderr
    assert re.findall(r"^  (Ledger.*)", done.stderr, re.M) == [
        "Ledger.large (project/books.py:15), 3 statements",
        "Ledger.small (project/books.py:12), 1 statement",
    ]


def test_sources_count_whether_or_not_they_ran_and_are_not_imported(cli, project):
    (project / "project" / "broken.py").write_text("def (")
    done = cli("check", "mine.py:named", *SHORT, "--coverage", "--json")
    reached = {name: counts["reached"] for name, counts in by_name(done).items()}
    assert reached == {"books.py": 2, "idle.py": 0, "part.py": 0}
    assert done.value["notices"] == [
        "coverage leaves out what is not installed: absent.part",
        f"coverage leaves out what cannot be parsed: {project}/project/broken.py",
    ]


def test_the_user_may_choose_other_code_by_name_or_by_path(cli, project):
    chosen = ("--coverage-source", "project.books", "--coverage-source", "mine.py")
    done = cli("check", "mine.py:named", *SHORT, *chosen, "--json")
    assert by_name(done).keys() == {"books.py", "mine.py"}
    refused = cli("check", "mine.py:named", "--coverage-source", "project.boks")
    assert refused.returncode == 2
    assert "project.boks: no such file, folder, module or package" in refused.stderr


@pytest.mark.parametrize("config", ["", "[run]\nrelative_files = true\ndata_file = out/data\n"])
def test_coverage_report_reads_the_data_file(cli, project, config):
    (project / ".coveragerc").write_text(config)
    cli("check", "mine.py:target", *SHORT, "--coverage")
    report = subprocess.check_output([sys.executable, "-m", "coverage", "report"], cwd=project)
    assert re.search(rb"project/books.py +12 +9 ", report)


def test_the_data_file_is_where_the_environment_says_and_holds_only_this_run(cli, project):
    for target in ("mine.py:target", "mine.py:named"):
        cli("check", target, *SHORT, "--coverage", env={"COVERAGE_FILE": "other"})
    data = CoverageData(str(project / "other"))
    data.read()
    assert {Path(path).name for path in data.measured_files()} == {
        "__init__.py",
        "books.py",
        "idle.py",
        "part.py",
    }


def test_a_data_file_that_cannot_be_written_leaves_the_verdict(cli, regression, project):
    case, env = regression("lora-ignored"), {"COVERAGE_FILE": "mine.py/data"}
    done = cli("replay", case, "--coverage", "--json", env=env)
    assert done.returncode == 1
    assert done.value["notices"][0].startswith("coverage.py's data file cannot be written")
    assert 0 < by_name(done)["cache.py"]["reached"] < by_name(done)["cache.py"]["statements"]


def test_native_code_is_said_to_be_unseen(cli, project):
    (project / "project" / f"core{EXTENSION_SUFFIXES[0]}").touch()
    for target, name in (("target", "project"), ("named", f"project/core{EXTENSION_SUFFIXES[0]}")):
        done = cli("check", f"mine.py:{target}", *SHORT, "--coverage", "--json")
        assert done.value["notices"][0] == f"native code is unseen by coverage: {name}"


@pytest.mark.parametrize(
    ("name", "property", "last_line"),
    [
        ("python_loop", "terminates", '            len("a loop that swallows every error")'),
        ("lock", "terminates", "        lock.acquire()"),
        ("segfault", "no-crash", "    ctypes.string_at(0)"),
    ],
)
def test_a_hang_or_a_crash_is_found_and_its_last_line_counts(cli, name, property, last_line):
    search = ("--seed", 1, "--ops", 2000, "--patience", 0.3, "--fail-fast")
    done = cli("check", f"{MISBEHAVING}:{name}", *search, "--coverage", "--json")
    assert [finding["property"] for finding in done.value["findings"]] == [property]
    missing = by_name(done)["misbehaving.py"]["missing"]
    assert line_of(last_line) not in missing
    assert line_of("    recurse()") in missing


@pytest.mark.parametrize("target", ["spec", "planted:lora-ignored"])
def test_a_seed_gives_the_same_run_with_it_and_without(cli, target):
    check = ("check", target, "--seed", 1, "--ops", 1500, "--json")
    plain, measured = cli(*check).value, cli(*check, "--coverage").value
    assert "coverage" not in plain
    for key in ("verdict", "ops", "cases", "reached"):
        assert measured[key] == plain[key]
    assert [each["case"] for each in measured["findings"]] == [
        each["case"] for each in plain["findings"]
    ]


@pytest.mark.parametrize("name", ["builtin", "spec", "plain", "planted:clear-hang", "trtllm"])
def test_the_sources_of_a_registered_target_exist(name):
    flags = {"source": str(ADAPTERS / "trtllm")} if name == "trtllm" else {}
    target, _ = load_target(name, flags)
    assert target.sources
    assert [source for source in target.sources if not places_of(source)] == []
