"""What the tests of every engine do: patch in a flaw, and hold each real bug to its evidence."""

import ast
import subprocess
import sys

import pytest

from kvproof.harness.execution.registry import load_target
from kvproof.harness.files.baseline import read_baseline
from kvproof.harness.files.case_file import read_case
from kvproof.harness.workflows.replay import replay


@pytest.fixture
def baseline(root):
    return root / "findings" / "baseline.toml"


@pytest.fixture
def found_when_patched(search, replay_on, baseline):
    """Return the finding that a search makes. Its case must need the patch to fail."""

    def run(target, patch, **budget):
        with pytest.MonkeyPatch.context() as patches:
            patch(patches)
            (finding,) = search(target, baseline=baseline, fail_fast=True, **budget).findings
            assert replay_on(target, finding.path).verdict == "fail"
        assert replay_on(target, finding.path).verdict == "pass"
        return finding.breach

    return run


@pytest.fixture
def reproduce(root):
    """Run a script of `findings/`, and return the line in which it says what went wrong."""

    def run(folder, name):
        for path in (root / "findings" / folder).glob("*.py"):
            nodes = ast.walk(ast.parse(path.read_text()))
            imports = [
                ast.dump(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)
            ]
            assert "kvproof" not in "".join(imports)
        script = root / "findings" / folder / f"{name}.py"
        done = subprocess.run([sys.executable, script], capture_output=True, text=True)
        return done.stderr.splitlines()[-1]

    return run


@pytest.fixture
def check_evidence(root, baseline, replay_on, reproduce):
    """A bug's case fails as it was saved, the shipped list has it, and its script shows it."""

    def run(folder, name):
        path = root / "findings" / folder / f"{name}.json"
        saved = read_case(path)
        (finding,) = replay_on(saved.target, path).findings
        assert finding.breach.kind() == saved.finding.kind()
        loaded = load_target(saved.target)
        assert replay(saved, path, *loaded, read_baseline(baseline), patience=2.0).known
        assert reproduce(folder, name).startswith("BUG: ")

    return run


@pytest.fixture
def listed_bugs(baseline):
    return lambda target: {e.reason for e in read_baseline(baseline).entries if e.names(target)}
