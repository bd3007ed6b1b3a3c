"""Known findings do not fail a run, and hide nothing else."""

from pathlib import Path

import pytest

from kvproof import Config, Rules, Target
from kvproof.harness.cases.case import Breach, Case, Outcome
from kvproof.harness.cases.pins import Pins
from kvproof.harness.files.baseline import Baseline, read_baseline
from kvproof.harness.workflows.accepting import known_under
from kvproof.reference.target import UsageError
from kvproof.targets.plain import RULES
from kvproof.targets.planted import BUGS

TEXT = """format = 1

[[known]]
target = "planted:*"
property = "right-kv"
signature = "differs in lora"
reason = "adapters are not in the key yet"
expires = 2999-01-01
"""
FORMAT_2 = TEXT.replace("format = 1", "format = 2")


def accepted(baseline, outcome, target="planted:x"):
    return known_under(Pins(), Rules(), baseline, target, outcome)


def reason(path, target="planted:x", property="right-kv", signature="differs in lora", **options):
    case = Case("cache", Config(1, 1, options=options), ())
    known = accepted(read_baseline(path), Outcome(case, Breach(property, "", signature)), target)
    return known and known.reason


def test_any_way_of_saving_gives_the_same_baseline(saved_as, write):
    path = write("known.toml", saved_as(TEXT + 'owner = "cache team"\n'))
    assert read_baseline(path) == read_baseline(write("plain.toml", TEXT))
    assert reason(path) == "adapters are not in the key yet"


@pytest.mark.parametrize("comment", ["#一", "# 已知问题", "#é"])
def test_it_may_start_with_a_comment_in_any_script(saved_as, write, comment):
    """In UTF-16, 一 has a zero byte, as ASCII does."""
    assert reason(write("known.toml", saved_as(f"{comment}\n{TEXT}")))


@pytest.mark.parametrize("text", ["", "\n", "#"])
def test_a_file_with_nothing_in_it_lists_nothing(saved_as, write, text):
    assert read_baseline(write("known.toml", saved_as(text))).entries == ()


def test_another_encoding_is_refused_at_its_first_byte(write):
    path = write("known.toml", f"# café\n{TEXT}".encode("cp1252"))
    with pytest.raises(UsageError, match=f"^{path}: byte 5: not UTF-8"):
        read_baseline(path)


@pytest.mark.parametrize("field", ["target", "property", "signature"])
def test_an_entry_needs_the_same(write, field):
    assert reason(write("known.toml", TEXT), **{field: "another"}) is None


def test_an_entry_with_options_applies_only_to_cases_that_have_them(write):
    path = write("known.toml", TEXT + 'options = { policy = "priority" }')
    assert reason(path, policy="priority", drafts=1)
    assert reason(path, policy="fcfs") is reason(path) is None


@pytest.mark.parametrize(
    ("for_config", "applies"),
    [(None, True), (lambda config: {"options": {"overlap": (0,)}}, False)],
)
def test_an_option_that_a_case_leaves_out_counts_as_in_effect(write, for_config, applies):
    baseline = read_baseline(write("known.toml", TEXT + "options = { overlap = 1 }"))
    rules = Rules(options={"overlap": (1, 0)}, for_config=for_config)
    outcome = Outcome(Case("cache", Config(1, 1), ()), Breach("right-kv", "", "differs in lora"))
    assert bool(known_under(Pins(), rules, baseline, "planted:x", outcome)) == applies


def test_an_option_may_list_its_values(write):
    path = write("known.toml", FORMAT_2 + "options = { drafts = [1, 3] }")
    assert [bool(reason(path, drafts=count)) for count in (0, 1, 3)] == [False, True, True]
    with pytest.raises(UsageError, match=r"known\[0\]\.options"):
        read_baseline(write("empty.toml", FORMAT_2 + "options = { drafts = [] }"))


def test_an_option_may_have_a_least_value(write):
    path = write("known.toml", FORMAT_2 + "options = { drafts = { least = 1 } }")
    assert [bool(reason(path, drafts=count)) for count in (0, 1, 7)] == [False, True, True]
    assert reason(path) is None


@pytest.mark.parametrize(
    ("line", "applies"),
    [
        ("block_sizes = [1, 2]", True),
        ("block_sizes = [16]", False),
        ('layouts = [["full"]]', True),
        ('layouts = [["full", "state"]]', False),
    ],
)
def test_an_entry_may_name_block_sizes_and_layouts(write, line, applies):
    assert bool(reason(write("known.toml", FORMAT_2 + line))) == applies


def test_a_star_stands_for_any_signature_of_the_property(write):
    path = write("known.toml", FORMAT_2.replace("differs in lora", "*"))
    assert reason(path, signature="never written")
    assert reason(path, property="sole-writer") is None


def test_a_star_may_stand_for_the_last_words(write):
    path = write("known.toml", FORMAT_2.replace("differs in lora", "differs in *"))
    assert reason(path, signature="differs in lora and salt")
    assert reason(path, signature="never written") is None
    assert reason(path, signature="draft KV differs in salt") is None


def test_an_entry_with_needs_applies_only_to_cases_that_have_them(write):
    baseline = read_baseline(write("known.toml", FORMAT_2 + 'needs = ["a host tier"]'))
    breach = Breach("right-kv", "", "differs in lora")
    cases = [Case("cache", Config(1, 1, host_blocks=blocks), ()) for blocks in (0, 1)]
    assert [bool(accepted(baseline, Outcome(each, breach))) for each in cases] == [False, True]


def matches(path, cause, versions=()):
    breach = Breach("right-kv", "", "differs in lora", cause=cause)
    baseline = read_baseline(path).for_versions(dict(versions))
    return bool(accepted(baseline, Outcome(Case("cache", Config(1, 1), ()), breach)))


@pytest.mark.parametrize("first_line", ["format = 1", ""])
def test_in_format_1_the_keys_of_format_2_are_free_notes(write, first_line):
    notes = 'cause = ["a typo"]\nreleases = "all"\nrelease = 3\n'
    assert matches(write("known.toml", TEXT.replace("format = 1", first_line) + notes), "any")


def test_an_entry_names_a_whole_cause_or_what_precedes_its_needs(write):
    whole = write("whole.toml", FORMAT_2 + 'cause = "a copy; needs a fork"')
    clue = write("clue.toml", FORMAT_2 + 'cause = "a copy"')
    causes = ["a copy; needs a fork", "a copy; needs a fork, drafts", "a hit; needs a fork"]
    assert [matches(whole, cause) for cause in causes] == [True, False, False]
    assert [matches(clue, cause) for cause in causes] == [True, True, False]


def test_an_entry_may_list_causes(write):
    path = write("known.toml", FORMAT_2 + 'cause = ["a copy", "a hit"]')
    assert [matches(path, cause) for cause in ("a copy", "a hit", "a fork")] == [True, True, False]
    baseline = read_baseline(path)
    assert list(baseline.unmatched("planted:x", {}, [baseline.entries[0].as_known()])) == []


def test_an_entry_applies_only_to_the_releases_that_it_names(write):
    path = write("known.toml", FORMAT_2 + 'releases = { vllm = ">=0.35,<0.36" }')
    versions = ["0.35.0+cpu", "0.35.1rc1", "0.36.0", "unknown"]
    assert [matches(path, "", {"vLLM": each}) for each in versions] == [True, True, False, False]
    assert not matches(path, "")
    with pytest.raises(UsageError, match=r"known\[0\]\.releases: '0\.35', for vLLM"):
        read_baseline(write("bad.toml", FORMAT_2 + 'releases = { vLLM = "0.35" }'))


def test_the_shipped_list_names_releases_and_is_used_only_when_asked(cli, write):
    assert all(entry.releases for entry in Baseline().with_known_bugs().entries)
    write(
        "sglang_like.py",
        "import dataclasses, kvproof.testing\n"
        "bug = kvproof.testing.load_target('planted:scope-fields-collide')\n"
        "target = dataclasses.replace(bug, versions={'SGLang': '1.0.1'})\n",
    )
    case = Path(__file__).parents[3] / "findings" / "sglang_1_0" / "extra_key_and_lora.json"
    command = ("replay", case, "--target", "sglang_like.py:target")
    assert (cli(*command).returncode, cli(*command, "--known-bugs").returncode) == (1, 0)


def test_an_entry_that_matches_nothing_gets_a_notice(cli, regression, write):
    write("known.toml", TEXT + TEXT.replace("format = 1", "").replace("in lora", "in salt"))
    done = cli("replay", regression("lora-ignored"), "--baseline", "known.toml", "--json")
    notice = "the baseline's entry matched nothing: right-kv, differs in salt"
    assert (done.returncode, done.value["notices"]) == (0, [notice])


def test_it_applies_only_when_named(cli, regression, write):
    write("baseline.toml", TEXT)
    assert cli("replay", regression("lora-ignored")).returncode == 1
    done = cli("replay", regression("lora-ignored"), "--baseline", "baseline.toml", "--json")
    assert (done.returncode, done.value["known"][0]["count"]) == (0, 1)
    write("pyproject.toml", '[tool.kvproof]\nbaseline = "baseline.toml"')
    assert cli("replay", regression("lora-ignored")).returncode == 0


def test_an_expired_entry_fails_again_and_says_so(cli, regression, write):
    write("known.toml", TEXT.replace("2999", "2020"))
    done = cli("replay", regression("lora-ignored"), "--baseline", "known.toml")
    assert done.returncode == 1
    assert "expired on 2020-01-01" in done.stderr


def test_the_search_goes_on_to_another_bug_under_the_same_property(search, write):
    class TwoBugs(BUGS["lora-ignored"].factory, BUGS["publish-unwritten"].factory):
        pass

    path = write("known.toml", TEXT.replace("planted:*", "own"))
    result = search(Target(cache=TwoBugs, rules=RULES), baseline=path, ops=3000)
    kinds = [finding.breach.kind() for finding in result.findings]
    assert [known.signature for known in result.known] == ["differs in lora"]
    assert ("right-kv", "never written") in kinds
    assert ("right-kv", "differs in lora") not in kinds


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "format = 3", "at format: version 3"),
        ("expires", "expiry", r"at known\[0\]: unknown key 'expiry'; did you mean 'expires'"),
        ("[[known]]", "[[knwon]]", "did you mean 'known'"),
        ('"right-kv"', '"wrong-kv"', "there is no property 'wrong-kv'"),
        ('"adapters are not in the key yet"', '" "', r"at known\[0\]\.reason"),
        ("2999-01-01", '"01/02/2999"', r"at known\[0\]\.expires"),
        ('lora"', "lora", "not valid TOML: .*line 6"),
    ],
)
def test_a_bad_baseline_names_the_file_the_place_and_the_cause(write, old, new, message):
    path = write("known.toml", TEXT.replace(old, new))
    with pytest.raises(UsageError, match=f"^{path}: .*{message}"):
        read_baseline(path)
