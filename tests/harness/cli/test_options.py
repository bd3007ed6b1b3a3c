"""`--option`, the setting `options`, and `kvproof targets NAME`."""

import json
from collections import Counter
from pathlib import Path

import pytest

from kvproof import Rules
from kvproof.harness.cases.profile import Profile
from kvproof.harness.cli.pinning import pins_from
from kvproof.reference.target import UsageError

ADAPTERS = Path(__file__).parents[2] / "adapters" / "with_options.py"
GOOD, BUGGY, DEMANDING = (f"{ADAPTERS}:{name}" for name in ("good", "buggy", "demanding"))
PINS = ("--option", "budget=8192", "--option", "async=TRUE")
FIND = ("check", BUGGY, "--seed", 1, "--ops", 1500, "--fail-fast", "--json")
RULES = Rules(
    options={"budget": (64, 4), "policy": ("fcfs", "7"), "async": (False,), "size": (1, "auto")}
)


def built_with(folder, *names):
    logged = [json.loads(path.name) for path in (folder / "built").iterdir()]
    return {tuple(options[name] for name in names) for options in logged}


def write_baseline(folder, finding, last_line):
    (folder / "baseline.toml").write_text(
        f'format = 2\n[[known]]\ntarget = "*"\nreason = "listed"\n'
        f'property = "{finding["property"]}"\nsignature = "{finding["signature"]}"\n{last_line}\n'
    )
    return "--baseline", "baseline.toml"


@pytest.mark.parametrize(
    "budget",
    [
        ("--ops", 5000),  # Enough for some scale cases.
        ("--driver", "hypothesis", "--ops", 200),
        ("--driver", "exhaustive", "--depth", 1),
    ],
)
def test_every_instance_has_the_pinned_values(cli, tmp_path, budget):
    done = cli("check", GOOD, "--seed", 1, *budget, *PINS)
    assert ", pinning budget=8192, async=true (" in done.stdout.splitlines()[0]
    assert built_with(tmp_path, "budget", "async") == {(8192, True)}


def test_a_flag_overrides_the_setting_of_its_name_and_the_rest_is_still_drawn(cli, tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.kvproof.options]\nbudget = 9\nasync = true\n")
    cli("check", GOOD, "--seed", 1, "--ops", 1000, "--option", "budget=7")
    built = built_with(tmp_path, "budget", "async", "policy")
    assert built == {(7, True, "fcfs"), (7, True, "priority")}


def test_a_finding_keeps_its_pins_and_replays_with_the_same_cause(cli, tmp_path):
    (finding,) = cli(*FIND, *PINS).value["findings"]
    saved = json.loads((tmp_path / finding["case"]).read_text())
    assert saved["config"]["options"] == {"budget": 8192, "async": True}
    assert "option" not in finding["cause"]
    (again,) = cli("replay", finding["case"], "--target", BUGGY, "--json").value["findings"]
    assert again["cause"] == finding["cause"]


def test_shrinking_never_runs_without_the_pins(cli, tmp_path):
    assert cli(*FIND, *PINS).returncode == 1
    assert built_with(tmp_path, "budget", "async") == {(8192, True)}


def test_a_baseline_from_a_run_with_no_pins_still_matches(cli, tmp_path):
    (drawn,) = cli(*FIND).value["findings"]
    (pinned,) = cli(*FIND, *PINS).value["findings"]
    assert "the option async" in drawn["cause"]
    replay = ("replay", pinned["case"], "--target", BUGGY, "--json")
    for line in (f'cause = "{drawn["cause"]}"', "options = { async = true }"):
        baseline = write_baseline(tmp_path, drawn, line)
        assert cli(*replay, *baseline).value["known"][0]["reason"] == "listed"
        assert cli(*FIND, *PINS, *baseline).value["known"][0]["reason"] == "listed"
    other_value = write_baseline(tmp_path, drawn, "options = { budget = 4 }")
    assert cli(*replay, *other_value).returncode == 1


def test_with_pins_an_unreached_feature_is_a_notice_but_a_thin_search_is_no_pass(cli):
    check = ("check", DEMANDING, "--seed", 1, "--json")
    assert cli(*check, "--ops", 4000).value["verdict"] == "inconclusive"
    pinned = cli(*check, "--ops", 4000, *PINS).value
    assert pinned["verdict"] == "pass"
    assert pinned["notices"][0].startswith("the search never reached: overlapped_steps;")
    assert cli(*check, "--ops", 30, *PINS).value["verdict"] == "inconclusive"


def test_pins_excuse_loads_and_batches_but_not_hits():
    profile = Profile(("scheduler",), Rules(), {"scheduler": frozenset({"loads"})})
    optional = profile.optional_counts()
    reached = {"scheduler": Counter(clears=1, finished=50, aborts=1)}
    assert profile.doubts(reached, excused=optional) == ["the search never reached: hits"]
    assert profile.unreached(reached, among=optional) == ["batches", "late_loads", "failed_loads"]


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("budget", "8_192", 8192),
        ("policy", "7", "7"),
        ("async", "True", True),
        ("size", "auto", "auto"),
        ("size", "-1", -1),
    ],
)
def test_a_value_is_read_by_its_option_s_type(name, text, value):
    (pinned,) = pins_from({name: text}, {}, "mine", RULES).values.values()
    assert (pinned, type(pinned)) == (value, type(value))


@pytest.mark.parametrize(
    ("flags", "settings", "message"),
    [
        ({"bugdet": "1"}, {}, "--option bugdet: mine has no such option; did you mean budget?"),
        ({"x": "1"}, {}, "its options are budget, policy, async, size"),
        ({"policy": "FCFS"}, {}, "it takes fcfs or 7, and not 'FCFS'; did you mean fcfs?"),
        ({"budget": "1.5"}, {}, "it takes a whole number, and not '1.5'"),
        ({"async": "1"}, {}, "it takes true or false, and not '1'"),
        ({}, {"budget": True}, "options.budget: it takes a whole number, and not true"),
        ({}, {"async": 0}, "[tool.kvproof] options.async: it takes true or false, and not 0"),
    ],
)
def test_a_bad_pin_says_what_would_do(flags, settings, message):
    with pytest.raises(UsageError) as error:
        pins_from(flags, settings, "mine", RULES)
    assert str(error.value).endswith(message)


@pytest.mark.parametrize(
    ("pin", "message"), [("budget", "is not NAME=VALUE"), ("a=1", "spec has no options")]
)
def test_a_bad_pin_exits_2(cli, pin, message):
    done = cli("check", "spec", "--option", pin)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_targets_lists_the_options_of_one_target(cli):
    assert cli("targets", GOOD).stdout.splitlines()[1:] == [
        "option  default  drawn           meaning",
        "budget  64       64, 4           Tokens in one step.",
        "policy  fcfs     fcfs, priority",
        "async   false    false, true",
    ]
    budget, policy, _ = cli("targets", GOOD, "--json").value["options"]
    meaning = "Tokens in one step."
    assert budget == {"name": "budget", "default": 64, "values": [64, 4], "meaning": meaning}
    assert policy["meaning"] is None
    assert cli("targets", "spec").stdout == "spec has no options\n"
    assert cli("targets", "spce").returncode == 2
