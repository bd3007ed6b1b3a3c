"""Hypothesis profiles, and the fixtures that all the suites share.

Choose a profile with `--hypothesis-profile`: `quick` (the default), `ci` or `nightly`.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from kvproof.harness.cases.results import Observer, Subject
from kvproof.harness.execution.registry import load_target
from kvproof.harness.files.baseline import read_baseline
from kvproof.harness.files.case_file import read_case
from kvproof.harness.search.searcher import Search
from kvproof.harness.workflows.check import CheckJob
from kvproof.harness.workflows.replay import replay

pytest_plugins = ["pytester"]

ROOT = Path(__file__).parent
settings.register_profile("quick", max_examples=100, derandomize=True, deadline=None)
settings.register_profile("ci", max_examples=250, derandomize=True, deadline=None)
settings.register_profile("nightly", max_examples=5000, derandomize=False, deadline=None)
settings.load_profile("ci" if os.environ.get("CI") else "quick")
os.environ.pop("GITHUB_STEP_SUMMARY", None)  # The suite's deliberate findings do not belong there.


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where gpu_smoke keeps its pools")


@pytest.fixture
def root():
    return ROOT


@pytest.fixture
def regression():
    """Return the path of a planted bug's case."""
    return lambda name: ROOT / "stateful_tests" / "regressions" / f"{name}.json"


@pytest.fixture
def cli(tmp_path):
    """Run the command line in `tmp_path`. With `--json`, the result has the parsed `value`."""

    def run(*arguments, env=(), **options):
        done = subprocess.run(
            [sys.executable, "-m", "kvproof", *map(str, arguments)],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=300,
            env={**os.environ, **dict(env)},
            **options,
        )
        assert "Traceback" not in done.stderr, done.stderr
        done.value = json.loads(done.stdout) if "--json" in arguments and done.stdout else None
        return done

    return run


def _loaded(target):
    return load_target(target) if isinstance(target, str) else (target, Subject("own"))


@pytest.fixture
def search(tmp_path):
    """Check a target, by name or as an object, in workers that inherit the test's patches."""

    def run(target, seed=1, baseline=None, **options):
        return CheckJob(
            *_loaded(target),
            Search(seed, **options),
            tmp_path / "cases",
            read_baseline(baseline),
            Observer(),
        ).run()

    return run


@pytest.fixture
def replay_on():
    def run(target, path, patience=2.0):
        return replay(read_case(path), path, *_loaded(target), read_baseline(None), patience)

    return run
