"""`--corpus`, as a user runs it."""

import json
import shutil
from pathlib import Path

import pytest

from kvproof.harness.files.case_file import read_case

ADAPTERS = Path(__file__).parents[2] / "adapters"
WITH_OPTIONS = f"{ADAPTERS}/with_options.py:buggy"


@pytest.fixture
def check(cli):
    def run(target, *flags, ops=1500, corpus="corpus", seed=1):
        return cli(
            "check", target, "--ops", ops, "--seed", seed, "--corpus", corpus, "--json", *flags
        )

    return run


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def test_a_later_run_replays_the_cases_and_adds_only_what_is_new(check, cli, tmp_path):
    notices = check("plain").value["notices"]
    first = names_in(tmp_path / "corpus")
    assert f"the corpus gave 0 cases, and got {len(first)} more" in notices
    assert cli("replay", "corpus").returncode == 0

    notices = check("plain", ops=4000).value["notices"]
    added = names_in(tmp_path / "corpus") - first
    assert f"the corpus gave {len(first)} cases, and got {len(added)} more" in notices
    check("plain", ops=4000, corpus="fresh")
    assert len(added) < len(names_in(tmp_path / "fresh"))


def test_one_seed_gives_one_corpus(check, tmp_path):
    runs = [check("plain", ops=3000, corpus=name).value for name in ("one", "other")]
    assert runs[0]["reached"] == runs[1]["reached"]
    assert names_in(tmp_path / "one") == names_in(tmp_path / "other")


def test_a_stored_case_finds_its_bug_before_any_is_drawn(check, regression, tmp_path):
    (tmp_path / "corpus").mkdir()
    shutil.copy(regression("lora-ignored"), tmp_path / "corpus")
    result = check("planted:lora-ignored", ops=1).value
    assert [finding["signature"] for finding in result["findings"]] == ["differs in lora"]
    assert "the run ended within the corpus, so no new case was tried" in result["notices"]


def test_a_case_that_the_target_cannot_run_is_passed_over_and_kept(check, regression, tmp_path):
    (tmp_path / "corpus").mkdir()
    kept = shutil.copy(regression("clear-hang"), tmp_path / "corpus")
    notices = check(WITH_OPTIONS, ops=50).value["notices"]
    assert "the target cannot run 1 case of the corpus" in notices
    assert Path(kept).read_bytes() == regression("clear-hang").read_bytes()


def test_stored_cases_hold_their_pins_and_run_under_those_of_the_day(check, tmp_path):
    check(WITH_OPTIONS, "--option", "budget=7", "--option", "async=false")
    stored = [read_case(path) for path in (tmp_path / "corpus").iterdir()]
    assert {case.config.options["budget"] for case in stored} == {7}
    shutil.rmtree(tmp_path / "built")
    check(WITH_OPTIONS, "--option", "budget=9", "--option", "async=false")
    assert {json.loads(name)["budget"] for name in names_in(tmp_path / "built")} == {9}


def test_a_stored_case_that_kills_the_searcher_does_so_once(check, cli, tmp_path):
    target = f"{ADAPTERS}/misbehaving.py:exits"
    cli("check", target, "--seed", 1, "--fail-fast", "--out", "corpus")
    result = check(target, ops=400).value
    assert [finding["property"] for finding in result["findings"]] == ["no-crash"]
    assert result["reached"]["attaches"] > 0


def test_a_file_that_is_no_case_is_named_before_the_search(check, tmp_path):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus" / "torn.json").write_text('{"format": 1,')
    done = check("spec")
    assert done.returncode == 2
    assert "corpus/torn.json: line 1, column 14: the JSON ends too early" in done.stderr


def test_a_corpus_that_cannot_be_written_does_not_end_the_search(check, tmp_path):
    (tmp_path / "file").touch()
    result = check("spec", corpus="file/corpus").value
    assert result["ops"] >= 1500
    assert sum("cannot be written" in notice for notice in result["notices"]) == 1
    assert "must be a folder" in check("spec", corpus="file").stderr


def test_it_overrides_the_settings_driver_but_not_the_flags(check, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.kvproof]\ndriver = "hypothesis"\n')
    assert "driver guided" in check("spec", ops=10).stderr
    assert "only with --driver guided" in check("spec", "--driver", "swarm").stderr
