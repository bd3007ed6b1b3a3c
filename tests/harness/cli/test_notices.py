"""What a target has to say for itself."""

import pytest

ADAPTER = """
from dataclasses import replace
from kvproof.targets import spec
target = replace(spec.load("", {{}}), {field})
"""


def test_check_and_replay_give_a_notice_of_the_target_once(cli, tmp_path, regression):
    (tmp_path / "mine.py").write_text(ADAPTER.format(field="notices=('it is untested',)"))
    checked = cli("check", "mine.py:target", "--ops", 50, "--json")
    assert checked.value["notices"] == ["it is untested"]
    cases = regression("lora-ignored"), regression("clear-hang")
    replayed = cli("replay", *cases, "--target", "mine.py:target", "--json")
    assert (replayed.returncode, replayed.value["notices"]) == (0, ["it is untested"])


@pytest.mark.parametrize("name", ["notices", "sources"])
def test_a_string_in_place_of_a_tuple_is_refused(cli, tmp_path, name):
    (tmp_path / "mine.py").write_text(ADAPTER.format(field=f"{name}=('text')"))
    done = cli("check", "mine.py:target")
    assert done.returncode == 2
    assert f"Target.{name} must be a tuple" in done.stderr
