"""Reading traces."""

import gzip
import io
import json
import tracemalloc
from itertools import islice

import pytest

from kvproof.harness.files.trace_file import TraceReader
from kvproof.reference.target import UsageError

RECORDS = [
    {"input_length": 9, "output_length": 1, "hash_ids": [7]},
    {"input_length": 40, "output_length": 2, "hash_ids": [0, 1, 2]},
    {"input_length": 20, "output_length": 3, "hash_ids": [0, 3]},
]


def lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def reader(data, hash_tokens=None):
    data = data.encode() if isinstance(data, str) else data
    return TraceReader(io.BufferedReader(io.BytesIO(data)), "trace.jsonl", hash_tokens)


def read(data, hash_tokens=None):
    return [(each.tokens.tolist(), each.output_length) for each in reader(data, hash_tokens)]


def test_ids_that_cover_16_tokens_are_recognised():
    _, (one, _), (other, _) = read(lines(RECORDS))
    assert (len(one), len(other)) == (40, 20)
    assert one[:16] == other[:16]
    assert one[16] != other[16]


def test_a_missing_timestamp_as_pandas_writes_it_is_ignored():
    records = [{**record, "timestamp": float("nan")} for record in RECORDS]
    assert read(lines(records)) == read(lines(RECORDS))


def test_ids_may_cover_any_number_that_is_given():
    (one, _), (other, _) = read(lines([RECORDS[1], {"input_length": 30, "hash_ids": [0, 5]}]), 15)
    assert one[:15] == other[:15]
    assert one[15] != other[15]


@pytest.mark.parametrize("key", ["token_ids", "prompt_token_ids", "input_ids", "tokens"])
def test_plain_token_ids(key):
    assert read(lines([{key: [5, 2**32 - 1]}])) == [([5, 2**32 - 1], None)]


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
def test_any_way_of_saving_gives_the_same_requests(saved_as, pack):
    assert read(pack(saved_as(lines(RECORDS)))) == read(lines(RECORDS))


class SlowPipe(io.RawIOBase):
    """It delivers one byte at a time."""

    def __init__(self, data):
        self._data = io.BytesIO(data)

    def readable(self):
        return True

    def readinto(self, buffer):
        return self._data.readinto(buffer[:1])


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
def test_a_slow_pipe_gives_the_same_requests(saved_as, pack):
    pipe = io.BufferedReader(SlowPipe(pack(saved_as(lines(RECORDS)))))
    assert [len(each.tokens) for each in TraceReader(pipe, "pipe")] == [9, 40, 20]


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
def test_an_empty_trace_has_no_requests(saved_as, pack):
    assert read(pack(saved_as(""))) == []


@pytest.mark.parametrize("limit", [1, None])
def test_the_file_stays_open_for_its_owner(limit):
    file = io.BufferedReader(io.BytesIO(lines(RECORDS).encode()))
    assert list(islice(TraceReader(file, "trace.jsonl"), limit))
    assert not file.closed


def test_a_trace_cut_inside_a_character_gives_its_whole_lines():
    requests = iter(reader(lines(RECORDS).encode("utf-16")[:-9]))
    assert [next(requests).line, next(requests).line] == [1, 2]
    with pytest.raises(UsageError, match=r"line 3: .*not UTF-8 or UTF-16"):
        next(requests)


@pytest.mark.parametrize("indent", [None, 1])
def test_a_record_may_be_longer_than_one_read(indent):
    record = json.dumps({"token_ids": list(range(50_000))}, indent=indent)
    assert read(f"{record}\n{record}") == 2 * [(list(range(50_000)), None)]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=2, sort_keys=True),
        lines({"user": {"name": "]}\n"}, **record} for record in RECORDS),
    ],
    ids=["one array", "indented and reordered", "extra keys"],
)
def test_any_layout_gives_the_same_requests(text):
    assert read(text) == read(lines(RECORDS))


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (
            '{"input_length": 600, "hash_ids": [1, 2]}',
            "2 hash ids do not cover .* 600 at 16 tokens",
        ),
        ('{"input_length": 3, "token_ids": [1, 2]}', "input_length is 3, but token_ids has 2"),
        ('{"input_length": 0, "hash_ids": []}', "a prompt needs from 1 to"),
        ('{"token_ids": [1, -2]}', "token_ids: .*>= 0"),
        ('{"prompt": "hello"}', "a request needs token_ids, or both"),
        ('{"input_length": 9, "hash_', ".*truncated"),
        ('{"input_length" 9}\n{}', "the record is not valid JSON"),
        ("timestamp,input_length", "expected a JSON object"),
        ('{"a": ' + "[" * 100_000, "nested deeper than the limit"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_line_names_the_file_the_line_and_the_cause(last, message):
    with pytest.raises(UsageError, match=rf"^trace\.jsonl: line 4: {message}"):
        read(lines(RECORDS) + last)


def test_a_truncated_gzip_is_refused():
    with pytest.raises(UsageError, match="cannot be read"):
        read(gzip.compress(lines(RECORDS).encode())[:-9])


def test_a_trace_is_read_as_a_stream():
    data = lines({**RECORDS[1], "padding": "x" * 4000} for _ in range(2000)).encode()
    requests = reader(data)
    tracemalloc.start()
    try:
        assert sum(1 for _ in requests) == 2000
        assert tracemalloc.get_traced_memory()[1] < len(data) / 8
    finally:
        tracemalloc.stop()
