"""`[tool.kvproof]` in `pyproject.toml`."""

import pytest

from kvproof.harness.files.settings import Settings, read_settings
from kvproof.reference.target import UsageError

TEXT = """[project]
name = "engine"

[tool.kvproof]
target = "spec"
ops = 4000
seed = 5
junit = "reports/kvproof.xml"
"""


def test_any_way_of_saving_gives_the_same_settings(saved_as, write, tmp_path):
    write("pyproject.toml", saved_as(TEXT))
    assert read_settings(tmp_path) == Settings(
        "spec", ops=4000, seed=5, junit="reports/kvproof.xml"
    )


def test_settings_fill_in_what_the_command_line_leaves_out(cli, write, tmp_path):
    write("pyproject.toml", TEXT)
    value = cli("check", "--seed", 6, "--json").value
    assert (value["target"], value["seed"], value["ops"] // 1000) == ("spec", 6, 4)
    assert (tmp_path / "reports" / "kvproof.xml").is_file()


def test_paths_count_from_the_file_s_own_folder(write, tmp_path):
    write("pyproject.toml", TEXT.replace('"spec"', '"mine.py:target"'))
    settings = read_settings(tmp_path / "deeper")
    assert settings.target == f"{tmp_path}/mine.py:target"
    assert settings.junit == f"{tmp_path}/reports/kvproof.xml"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seed =", "sead =", "unknown setting 'sead'; did you mean 'seed'"),
        ("4000", '"many"', "at ops: Expected `int"),
        ('"spec"', '""', "at target: .*length >= 1"),
        ("4000", "0", "at ops: .*>= 1"),
        ('"spec"', "spec", "not valid TOML: .*line 5"),
    ],
)
def test_a_bad_setting_names_the_file_the_place_and_the_cause(write, tmp_path, old, new, message):
    path = write("pyproject.toml", TEXT.replace(old, new))
    with pytest.raises(UsageError, match=f"^{path}: .*{message}"):
        read_settings(tmp_path)
