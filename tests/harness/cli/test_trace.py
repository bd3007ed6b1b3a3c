"""`kvproof trace`, on small traces whose hits can be counted by eye."""

import gzip
import json

import pytest

REQUESTS = [
    {"timestamp": 0, "input_length": 1024, "output_length": 3, "hash_ids": [0, 1]},
    {"timestamp": 1, "input_length": 1100, "output_length": 2, "hash_ids": [0, 1, 2]},
    {"timestamp": 2, "input_length": 1500, "output_length": 1, "hash_ids": [3, 4, 5]},
    {"timestamp": 3, "input_length": 600, "output_length": 4, "hash_ids": [0, 6]},
]
TEXT = "".join(f"{json.dumps(request)}\n" for request in REQUESTS)


@pytest.fixture
def trace(cli, tmp_path):
    def run(*arguments, text=TEXT, target="spec", capacity=4096):
        (tmp_path / "trace.jsonl").write_text(text)
        options = ("--target", target, "--capacity-tokens", capacity, "--json", *arguments)
        return cli("trace", "trace.jsonl", *options)

    return run


@pytest.mark.parametrize("target", ["builtin", "spec", "plain"])
def test_hits_are_the_shared_prefixes(trace, target):
    value = trace(target=target).value
    counts = [value[key] for key in ("verdict", "requests", "prompt_tokens", "hit_tokens")]
    assert counts == ["pass", 4, 4224, 1024 + 512]
    assert value["target_seconds"] > 0


def test_a_limit_takes_the_first_requests(trace):
    assert trace("--limit", 2).value["hit_tokens"] == 1024


def test_standard_input_may_be_gzipped(cli, tmp_path):
    (tmp_path / "packed").write_bytes(gzip.compress(TEXT.encode()))
    with (tmp_path / "packed").open("rb") as file:
        value = cli(
            "trace", "-", "--target", "spec", "--capacity-tokens", 4096, "--json", stdin=file
        ).value
    assert value["hit_tokens"] == 1536


def test_a_pipe_serves_several_capacities_and_a_plot(cli, tmp_path):
    sizes = ("--capacity-tokens", 1504, "--capacity-tokens", 4096)
    done = cli("trace", "-", "--target", "spec", *sizes, "--plot", "hits.svg", "--json", input=TEXT)
    assert [run["hit_tokens"] for run in done.value["runs"]] == [1024, 1536]
    assert "<svg" in (tmp_path / "hits.svg").read_text()


def test_decode_with_a_host_tier_reports_hits_per_tier(trace):
    options = ("--decode", "--concurrency", 2, "--host-tokens", 4096)
    value = trace(*options, target="builtin", capacity=1520).value
    assert (value["verdict"], value["output_tokens"]) == ("pass", 10)
    assert value["hit_tokens_by_tier"]["host"] > 0
    assert sum(value["hit_tokens_by_tier"].values()) == value["hit_tokens"]


def test_a_wrong_read_fails_the_trace(trace):
    text = TEXT + json.dumps(REQUESTS[0])
    done = trace(target="planted:stale-index", capacity=1600, text=text)
    assert done.returncode == 1
    assert done.value["findings"][0]["property"] in ("right-kv", "no-crash")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT[:-20], "trace.jsonl: line 4: the last record is not valid JSON"),
        (TEXT.replace("[0, 6]", "[0]"), "trace.jsonl: line 4: 1 hash ids do not cover"),
        ("", "holds no requests"),
    ],
    ids=["truncated", "ids that disagree", "empty"],
)
def test_a_bad_trace_exits_2(trace, text, message):
    done = trace(text=text)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--host-tokens", 64), "spec has no host tier"),
        (("--capacity-tokens", 3), "less than one block"),
        (("--target", "planted:clear-hang"), "needs the Cache contract"),
        (("--plot", "hits.docx"), "hits.docx"),
    ],
)
def test_an_impossible_setup_exits_2(trace, arguments, message):
    done = trace(*arguments)
    assert done.returncode == 2
    assert message in done.stderr


def test_requests_on_one_line_are_distinct(cli):
    requests = json.dumps([{"token_ids": [1, 2, 3], "output_length": 40}] * 3)
    options = ("--decode", "--concurrency", 3, "--capacity-tokens", 64, "--json")
    value = cli("trace", "-", "--target", "spec", *options, input=requests).value
    assert (value["verdict"], value["output_tokens"]) == ("pass", 120)
    assert value["preemptions"] > 0


def test_an_impossible_hit_is_a_finding_and_no_internal_error(trace, tmp_path):
    (tmp_path / "negative.py").write_text(
        "from kvproof.reference.cache import SpecCache\n"
        "class Cache(SpecCache):\n"
        "    def admit(self, request, prompt, budget):\n"
        "        hit = super().admit(request, prompt, budget)\n"
        "        return -1 if request.startswith('request') else hit\n"
    )
    assert trace("--decode", target="negative.py:Cache").returncode == 1
