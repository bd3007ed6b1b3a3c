"""Reading case files, and writing them so that nothing is ever lost."""

import json
import os
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from kvproof.harness.files.case_file import case_paths, read_case
from kvproof.harness.files.writing import write_atomically
from kvproof.reference.target import UsageError

FORMAT_1 = Path(__file__).with_name("format_1")


@pytest.fixture
def original(regression):
    return regression("media-ignored")


@pytest.mark.parametrize("path", case_paths(FORMAT_1), ids=lambda path: path.stem)
def test_format_1_opens_whole_and_replays(path, replay_on):
    """These files use every op and field of the format, and must never be edited."""
    assert json.loads(read_case(path).text()) == json.loads(path.read_text())
    target = "plain" if path.stem == "scheduler" else "builtin"
    assert replay_on(target, path).findings == []


def test_any_way_of_saving_gives_the_same_case(original, saved_as, write):
    assert read_case(write("case.json", saved_as(original.read_text()))) == read_case(original)


def test_reordered_and_extra_keys_give_the_same_case(original, write):
    value = json.loads(original.read_text())
    for table in (value, value["config"], value["ops"][0], value["ops"][0]["prompt"]):
        table["note"] = "kept after the outage"
    assert read_case(write("case.json", json.dumps(value, sort_keys=True))) == read_case(original)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 99', "at format: version 99, .* upgrade kvproof"),
        ('"format": 1,', "", "missing required field `format`"),
        ('"format": 1,', '"format": 1', "line 3, column 3: not valid JSON"),
        ('"format": 1,', '"format": 1, "contract": "tree",', "'contract' is given twice"),
        ('"op": "admit"', '"op": "amdit"', r"at ops\[0\]\.op: Invalid value 'amdit'"),
        ('"tokens": [', '"tokens": [-1, ', r"at ops\[0\]\.prompt\.tokens\[0\]: .*>= 0"),
        ('"block_size": ', '"block_size": -', "at config: .*block_size >= 1"),
        ('"num_blocks": ', '"num_blocks": 99999999', "at config: more than the limit"),
        ('"seed":', f'"deep": {"[" * 100_000}, "seed":', "line 4: nested deeper than the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_case_names_the_file_the_place_and_the_cause(original, write, old, new, message):
    path = write("case.json", original.read_text().replace(old, new, 1))
    with pytest.raises(UsageError, match=f"^{path}: .*{message}"):
        read_case(path)


def test_a_case_cut_at_any_byte_is_refused(original, write):
    data = original.read_bytes().rstrip()
    for length in range(len(data)):
        with pytest.raises(UsageError, match=r"case\.json: line \d+, column \d+"):
            read_case(write("case.json", data[:length]))


def test_an_endless_file_is_refused():
    with pytest.raises(UsageError, match="larger than the limit"):
        read_case(Path("/dev/zero"))


@pytest.mark.parametrize("moment", ["fsync", "replace"])
def test_a_kill_in_the_middle_of_a_write_leaves_the_earlier_file(write, tmp_path, moment):
    path = write("case.json", "earlier")
    child = os.fork()
    if not child:
        setattr(os, moment, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        try:
            write_atomically(path, "later")
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert case_paths(tmp_path) == [path]
    assert path.read_text() == "earlier"


def test_on_a_full_disk_the_case_is_printed_and_nothing_is_half_written(tmp_path, write):
    done = subprocess.run(
        [sys.executable, "-B", "-m", "kvproof", "check", "planted:lora-ignored", "--fail-fast"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    assert done.returncode == 1
    assert list((tmp_path / "kvproof-cases").iterdir()) == []
    printed = done.stdout.partition("Save this as a .json file:\n")[2].partition("\n\n")[0]
    assert read_case(write("case.json", printed)).target == "planted:lora-ignored"


def test_two_runs_share_an_output_folder(cli, tmp_path):
    def check(seed):
        return cli("check", "planted:lora-ignored", "--seed", seed, "--fail-fast", "--json").value

    with ThreadPoolExecutor(3) as pool:
        named = {value["findings"][0]["case"] for value in pool.map(check, (1, 1, 2))}
    assert {tmp_path / name for name in named} == set((tmp_path / "kvproof-cases").iterdir())
    assert all(read_case(tmp_path / name).finding for name in named)
