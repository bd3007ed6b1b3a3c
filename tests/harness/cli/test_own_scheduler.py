"""`kvproof new --contract scheduler`, and the self-check of a scheduler or of its own loop."""

import json
import runpy
from pathlib import Path

import pytest

from kvproof import Work
from kvproof.harness.execution.adapter_check import self_check
from kvproof.harness.execution.executor import Executor
from kvproof.kit import Output, UsageError

LOOPS = runpy.run_path(Path(__file__).parents[2] / "adapters" / "own_loop.py")


@pytest.fixture
def edited(cli, tmp_path):
    def check(old, new, name="mine.py:target"):
        assert cli("new", "mine.py", "--contract", "scheduler").returncode == 0
        path = tmp_path / "mine.py"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
        return cli("check", name, "--seed", 1, "--ops", 3000, "--fail-fast")

    return check


@pytest.mark.parametrize("name", ["mine.py:target", "mine.py:Adapter"])
def test_the_new_adapter_passes(edited, name):
    assert edited("", "", name).returncode == 0


@pytest.mark.parametrize(
    ("old", "new", "advice"),
    [
        ("def complete(", "def finish(", "Define it as `def complete(self, sampled)`"),
        ("if is_starting else None", "if False else None", "first Work has no tokens"),
        (
            "        return list(self.r",
            "        assert self.running\n        return list(self.r",
            "idle",
        ),
        (
            "    #   def abort(self, request: str) -> None",
            "    def abort(self): ...",
            "abort cannot",
        ),
    ],
)
def test_a_mistake_exits_2_and_names_the_fix(edited, old, new, advice):
    done = edited(old, new)
    assert done.returncode == 2
    assert advice in done.stderr


def test_a_lost_hit_names_the_rule_that_would_allow_it(edited):
    done = edited("self.cached.setdefault(key, block)", "self.cached = {key: block}")
    assert "FINDING reuses" in done.stdout
    assert "declare Rules(evicts_early=True)" in done.stdout


def test_a_case_needs_a_target_of_its_own_only_if_none_is_given(cli, tmp_path):
    ops = [{"op": "submit", "request": "A", "prompt": {"tokens": [1]}}]
    config = {"block_size": 1, "num_blocks": 4}
    case = {"format": 1, "contract": "scheduler", "config": config, "ops": ops}
    (tmp_path / "case.json").write_text(json.dumps(case))
    assert cli("replay", "case.json", "--target", "plain").returncode == 0
    done = cli("replay", "case.json")
    assert done.returncode == 2
    assert "case.json: the case names no target; give one with --target" in done.stderr


@pytest.mark.parametrize(
    ("members", "advice"),
    [
        ({"is_busy": None, "schedule": None}, "has no method is_busy"),
        ({"turn": lambda self: []}, "turn cannot be called as the contract says"),
        ({"turn": lambda self, aborts: None}, "turn gave None"),
        ({"turn": lambda self, aborts: [("A", [1])]}, "a list of kvproof.kit.Output"),
        ({"turn": lambda self, aborts: [Output("Z", [])]}, "'Z', which was never submitted"),
        ({"pause": lambda self: None}, "pause cannot be called"),
        ({"launch_step": lambda self, work: None}, "needs a step's ticket"),
        ({"launch_step": lambda self, _: self.device.step([Work("A", None, 1, [])])}, "a start"),
        ({"launch_step": lambda self, _: self.device.step([Work("A", 0, 1, [0])])}, "each group"),
    ],
)
def test_a_mistake_in_a_loop_is_no_finding(members, advice):
    target = LOOPS["target_of"](type("Mistaken", (LOOPS["Loop"],), members))
    with pytest.raises(UsageError, match=advice):
        self_check(Executor(target))
