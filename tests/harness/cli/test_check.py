"""`check`, `replay`, `targets` and `parity`, as a user runs them."""

import json
import re
import shlex
from xml.etree import ElementTree

import pytest

from kvproof.targets.planted import BUGS

KEYS = {"verdict", "target", "seed", "ops", "search_seconds", "reached", "skipped", "findings"}


def test_a_finding_reads_as_steps_a_sentence_and_a_command_that_replays_it(cli):
    done = cli("check", "planted:clear-hang", "--seed", 3, "--fail-fast", "--patience", 0.5)
    lines = done.stdout.splitlines()
    assert done.returncode == 1
    assert lines[0].startswith("checking planted:clear-hang with seed 3, driver swarm (kvproof ")
    assert lines[3].startswith("  1. add_or_get_existing")
    assert lines[4] == "  2. clear"
    assert lines[5].startswith("  clear did not return")
    assert lines[-3].startswith("reached: ")
    (command,) = (shlex.split(line)[2:] for line in lines if line.startswith("  replay: "))
    assert cli(*command, "--patience", 0.5).returncode == 1
    assert cli(*command[:2], "--target", "builtin").returncode == 0


def test_a_long_finding_shows_its_first_and_last_steps(cli, regression):
    lines = cli("replay", regression("aborts-kept")).stdout.splitlines()
    numbers = [int(line.split(".")[0]) for line in lines if re.match(r"  \d+\. ", line)]
    last = numbers[-1]
    assert numbers == [*range(1, 21), *range(last - 19, last + 1)]
    assert f"  ... {last - 40:,} more steps, which the case has" in lines


def test_the_json_of_a_pass(cli):
    done = cli("check", "spec", "--ops", 5000, "--seed", 1, "--json")
    assert done.returncode == 0
    assert done.value.keys() >= KEYS
    assert (done.value["verdict"], done.value["seed"], done.value["findings"]) == ("pass", 1, [])
    assert done.value["ops"] >= 5000
    assert done.value["reached"]["evictions"] > 0
    assert "progress (needs the Scheduler contract)" in done.value["skipped"]


def test_the_json_of_a_replayed_finding(cli, regression):
    value = cli("replay", regression("lora-ignored"), "--json").value
    (finding,) = value["findings"]
    assert value.keys() >= KEYS
    assert finding.keys() >= {"property", "message", "case", "length", "found_after_seconds"}
    assert (finding["property"], finding["length"]) == ("right-kv", 2)


def test_a_replay_is_inconclusive_if_the_target_lacks_what_the_case_needs(cli, regression):
    done = cli("replay", regression("clear-spares-tier"), "--target", "spec")
    assert done.returncode == 3
    assert "lacks: a " in done.stdout


def test_a_replay_is_inconclusive_if_the_op_that_failed_was_skipped(cli, tmp_path):
    case = {"format": 1, "target": "spec", "contract": "cache"}
    case["config"] = {"block_size": 1, "num_blocks": 2}
    case["ops"] = [{"op": "clear"}, {"op": "release", "request": "A"}]
    case["finding"] = {"property": "no-leak", "message": "", "op_index": 1}
    (tmp_path / "case.json").write_text(json.dumps(case))
    done = cli("replay", "case.json")
    assert done.returncode == 3
    assert "step 2, which failed when it was saved, was skipped" in done.stdout


@pytest.mark.parametrize("command", ["replay", "report", "export"])
@pytest.mark.parametrize("name", ["chosen.py:target", "chosen:target"])
def test_a_case_file_never_chooses_code_to_run(cli, tmp_path, regression, command, name):
    (tmp_path / "chosen.py").write_text("open('ran', 'w').close()")
    case = {**json.loads(regression("lora-ignored").read_text()), "target": name}
    (tmp_path / "case.json").write_text(json.dumps(case))
    done = cli(command, "case.json")
    assert (done.returncode, (tmp_path / "ran").exists()) == (2, False)
    assert "--target" in done.stderr


def test_junit_and_the_step_summary_hold_the_finding(cli, tmp_path, regression):
    cases = regression("lora-ignored"), regression("builtin-split-left-unmerged")
    cli("replay", *cases, "--junit", "out/junit.xml", env={"GITHUB_STEP_SUMMARY": "summary.md"})
    suite = ElementTree.parse(tmp_path / "out" / "junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert suite.find("testcase/failure").get("type") == "right-kv"
    assert "    FINDING right-kv" in (tmp_path / "summary.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "planted:clear-hung"], "Did you mean planted:clear-hang?"),
        (["check", "absent.py:target"], "absent.py: no such file"),
        (["check", "absent.py"], "as in absent.py:target"),
        (["check", "absent:target"], "ModuleNotFoundError"),
        (["check", "json:loads"], "not a Target or a class"),
        (["check", "spec", "--seconds", "nan"], "not a number of seconds"),
        (["check", "spec", "--shard", "3/2"], "from 1 to N"),
        (["check", "spec", "--depth", "2"], "only with --driver exhaustive"),
        (["check", "spec", "--contract", "scheduler"], "has no scheduler contract"),
        (["check", "spec", "--source", "."], "--source does not apply"),
        (["check", "--device", "tpu"], "no such device"),
        (["replay", "absent.json"], "absent.json: cannot be read"),
        (["replay", "."], "holds no .json case files"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_bad_usage_exits_2_with_the_cause(cli, arguments, message):
    done = cli(*arguments)
    assert done.returncode == 2
    assert message in done.stderr


def test_targets_lists_the_engines_and_every_planted_bug(cli):
    available = {each["name"]: each["available"] for each in cli("targets", "--json").value}
    assert available.keys() >= {"vllm", "vllm-scheduler", "sglang", "sglang:python", "trtllm"}
    assert all(available[name] for name in ("builtin", "spec", *map("planted:{}".format, BUGS)))


def test_parity_passes_on_equal_caches(cli):
    done = cli("parity", "builtin", "spec", "--ops", 500)
    assert (done.returncode, "no difference" in done.stdout) == (0, True)


def test_parity_shows_the_first_difference(cli, regression):
    done = cli("parity", "plain", "planted:shallow-match", regression("shallow-match"))
    assert done.returncode == 1
    assert "planted:shallow-match: breaks matches-spec" in done.stdout


def test_parity_saves_a_drawn_difference_as_a_case(cli):
    assert cli("parity", "plain", "planted:shallow-match").returncode == 1
    assert cli("parity", "plain", "planted:shallow-match", "kvproof-cases").returncode == 1
    assert cli("parity", "plain", "spec", "kvproof-cases").returncode == 0
