"""A user's own suite, with the machines, a folder of cases and an exported test."""

import re
import shutil
import socket
import subprocess
import sys

import pytest

from kvproof.harness.files.case_file import read_case
from kvproof.harness.reports.export import exported_test
from kvproof.targets.planted import BUGS

MACHINES = """
from kvproof.testing import machine_tests

test_cache = machine_tests({!r}, examples=60, ops=1000)
"""


@pytest.mark.long
def test_the_machines_pass_on_a_good_cache(pytester):
    pytester.makepyfile(MACHINES.format("spec"))
    pytester.runpytest_subprocess().assert_outcomes(passed=3)


def assert_one_bug_is_reported_once(result, folder):
    result.assert_outcomes(failed=3)
    lines = [line for line in result.outlines if line.startswith("planted:walk-stops-early: ")]
    (path,) = (folder / line.rpartition(": ")[2] for line in lines)
    assert read_case(path).finding.property == "matches-spec"


def test_under_xdist_a_failure_writes_its_case(pytester):
    pytester.makepyfile(MACHINES.format("planted:walk-stops-early"))
    assert_one_bug_is_reported_once(pytester.runpytest_subprocess("-n", "2"), pytester.path)


def test_the_manuals_remote_workers_send_their_cases_home(pytester, tmp_path, root):
    """Each of its hosts is a server on this machine, with a copy of the project of its own."""
    manual = (root / "docs" / "ci.md").read_text()
    start_server = re.search(r"^python (-m execnet.*)", manual, re.M)[1]
    run_tests = re.search(r"^pytest (.*--tx.*)", manual, re.M)[1]
    test = pytester.makepyfile(MACHINES.format("planted:walk-stops-early"))
    servers = []
    try:
        for host in ("HOST1:8888", "HOST2:8888"):
            folder = tmp_path / host[:5]
            folder.mkdir()
            shutil.copy(test, folder)
            with socket.create_server(("127.0.0.1", 0)) as probe:
                address = f"127.0.0.1:{probe.getsockname()[1]}"
            command = [sys.executable, "-u", *start_server.replace("HOST1:8888", address).split()]
            servers.append(subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE))
            servers[-1].stdout.readline()
            run_tests = run_tests.replace(
                f"{host}//chdir=/srv/project", f"{address}//chdir={folder}"
            )
        assert "HOST" not in re.sub(r"chdir=\S+", "", run_tests)
        seeded = run_tests.replace("=random", "=1").split()
        assert_one_bug_is_reported_once(pytester.runpytest_subprocess(*seeded), pytester.path)
    finally:
        for server in servers:
            with server:
                server.kill()


def test_a_random_seed_is_printed(pytester):
    pytester.makepyfile("def test_nothing(): pass")
    runs = [pytester.runpytest_subprocess("--kvproof-seed", "random") for _ in range(2)]
    assert len({re.search(r"--kvproof-seed=(\d+)", run.stdout.str())[1] for run in runs}) == 2


def test_a_folder_of_cases_becomes_tests(pytester, regression):
    folder = pytester.mkdir("cases")
    for name in ("lora-ignored", "cached-counts-as-used", "clear-hang"):
        shutil.copy(regression(name), folder)
    pytester.makepyfile(
        """
        from kvproof.testing import regression_tests

        test_fixed = regression_tests("cases", "plain")
        test_broken = regression_tests("cases", "planted:lora-ignored")
        """
    )
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=4, failed=2)
    result.stdout.fnmatch_lines(["inconclusive: *the Tree contract", "FINDING right-kv*"])


def test_a_suite_that_does_not_use_it_loads_none_of_the_harness(pytester):
    pytester.makepyfile(
        """
        import sys

        def test_nothing():
            heavy = {"kvproof.harness.execution", "torch", "numpy", "msgspec"}
            assert not heavy & set(sys.modules)
        """
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


def run_exported(saved, target):
    namespace = {}
    exec(exported_test(saved, target, {}), namespace)
    (test,) = (value for name, value in namespace.items() if name.startswith("test_"))
    test()


@pytest.mark.parametrize(
    "name", [n for n, bug in BUGS.items() if "terminates" not in bug.properties]
)
def test_an_exported_test_fails_on_its_bug_and_passes_without_it(regression, name):
    saved = read_case(regression(name))
    run_exported(saved, "plain")
    with pytest.raises(AssertionError, match=saved.finding.property):
        run_exported(saved, saved.target)


def test_an_exported_hang_fails_without_hypothesis(cli, regression, tmp_path):
    assert cli("export", regression("clear-hang"), "--out", "test_hang.py").returncode == 0
    script = (
        "import sys, test_hang; sys.modules['hypothesis'] = None; test_hang.test_terminates_clear()"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert "AssertionError: terminates: clear did not return" in done.stderr


def test_a_segfault_fails_its_test_and_no_more(pytester):
    pytester.makepyfile(
        """
        import ctypes
        from kvproof import Target
        from kvproof.reference.tree import SpecTree
        from kvproof.testing import machine_tests

        class Crashes(SpecTree):
            def remove(self, prompt):
                ctypes.string_at(0)

        test_tree = machine_tests(Target(tree=Crashes), runs=1)
        def test_after(): pass
        """
    )
    result = pytester.runpytest_subprocess("-k", "not scale")
    result.assert_outcomes(failed=1, passed=1)
    result.stdout.fnmatch_lines(["*killed the process with SIGSEGV*"])


def test_a_target_that_fails_in_a_fork_runs_in_the_suites_own_process(pytester):
    pytester.makepyfile(
        """
        import os
        from kvproof import Target
        from kvproof.reference.tree import SpecTree
        from kvproof.testing import machine_tests

        def build(config, owner=os.getpid()):
            assert os.getpid() == owner, "cannot re-initialize the device in a fork"
            return SpecTree(config)

        test_tree = machine_tests(Target(tree=build), runs=1, examples=2, ops=1)
        """
    )
    result = pytester.runpytest_subprocess("-k", "not scale")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*it ran unwatched*"])
