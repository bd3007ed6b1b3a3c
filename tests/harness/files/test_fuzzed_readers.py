"""Whatever a file holds, a reader gives a value or one message that names the file."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kvproof.harness.execution.adapter_check import self_check
from kvproof.harness.execution.executor import Executor
from kvproof.harness.files.baseline import read_baseline
from kvproof.harness.files.case_file import read_case
from kvproof.harness.files.settings import read_settings
from kvproof.harness.files.trace_file import TraceReader
from kvproof.reference.target import UsageError
from kvproof.testing import load_target

FORMAT_1 = Path(__file__).with_name("format_1")
TRACE = [{"input_length": 40, "output_length": 2, "hash_ids": [0, 1, 2]}, {"token_ids": [1, 2]}]
BUILTIN = Executor(load_target("builtin"))
PROFILE = self_check(BUILTIN)


def read_trace(path):
    with path.open("rb") as file:
        return list(TraceReader(file, str(path)))


def read_and_run_case(path):
    case = read_case(path).case()
    assert PROFILE.lacks(case) or BUILTIN.run(case).breach is None


READERS = {
    "case.json": (read_case, (FORMAT_1 / "cache.json").read_bytes()),
    "known.toml": (read_baseline, (FORMAT_1 / "baseline.toml").read_bytes()),
    "pyproject.toml": (
        lambda path: read_settings(path.parent),
        (FORMAT_1 / "settings.toml").read_bytes(),
    ),
    "trace.jsonl": (read_trace, "\n".join(map(json.dumps, TRACE)).encode()),
}
PIECES = [
    b"",
    b"\0",
    b"\xff\xfe",
    b"\x1f\x8b",
    b'"',
    b"[",
    b"{",
    b"-",
    b"1e999",
    b"9" * 5000,
    b"\\ud800",
]
SCALARS = st.sampled_from([None, True, 0, 1, 2, 7, -1, 2**70, 0.5, float("nan"), "", "A", "\ud800"])
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=4
)


@pytest.fixture(scope="module")
def attempt(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")

    def run(read, name, content):
        (folder / name).write_bytes(content)
        try:
            read(folder / name)
        except UsageError as error:
            return str(error).startswith(f"{folder / name}: ")
        return True

    return run


@pytest.mark.parametrize("name", READERS)
def test_the_samples_are_valid(name, write):
    read, content = READERS[name]
    assert read(write(name, content))


@pytest.mark.parametrize("name", READERS)
@given(data=st.data())
def test_any_bytes_spliced_in(attempt, name, data):
    read, content = READERS[name]
    for _ in range(data.draw(st.integers(1, 3))):
        at, count = data.draw(st.integers(0, len(content))), data.draw(st.integers(0, 8))
        piece = data.draw(st.sampled_from(PIECES) | st.binary(max_size=4))
        content = content[:at] + piece + content[at + count :]
    assert attempt(read, name, content)


def places(value):
    keys = (
        range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ()
    )
    return [place for key in keys for place in [(value, key), *places(value[key])]]


@pytest.mark.parametrize(
    ("read", "text"),
    [
        (read_and_run_case, (FORMAT_1 / "cache.json").read_text()),
        (read_and_run_case, (FORMAT_1 / "tree.json").read_text()),
        (read_trace, json.dumps(TRACE)),
    ],
    ids=["cache", "tree", "trace"],
)
@given(data=st.data())
def test_any_value_in_any_place(attempt, read, text, data):
    value = json.loads(text)
    found = places(value)
    container, key = found[data.draw(st.integers(0, len(found) - 1))]
    container[key] = data.draw(VALUES)
    assert attempt(read, "value.json", json.dumps(value).encode())
