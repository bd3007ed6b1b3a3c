"""The numbers that flags take, and those that they refuse."""

import pytest

from kvproof.harness.cli.arguments import build_parser


def parsed(flag, text):
    return getattr(build_parser().parse_args(["check", f"--{flag}={text}"]), flag)


@pytest.mark.parametrize(
    ("flag", "text", "value"),
    [
        ("ops", "1_000", 1000),
        ("seed", "007", 7),
        ("seed", "0", 0),
        ("seed", str(2**100), 2**100),
        ("jobs", "1024", 1024),
        ("seconds", ".5", 0.5),
        ("seconds", "100000000", 1e8),
        ("patience", "007", 7.0),
        ("shard", "2/2", (2, 2)),
    ],
)
def test_a_number_is_read_as_people_type_it(flag, text, value):
    assert parsed(flag, text) == value


@pytest.mark.parametrize(
    ("flag", "text", "expected"),
    [
        ("ops", "0", "a whole number of 1 or more"),
        ("ops", "1.5", "a whole number of 1 or more"),
        ("seed", "-1", "a whole number of 0 or more"),
        ("jobs", "1025", "a whole number from 1 to 1024"),
        ("seconds", "0", "a number of seconds above 0"),
        ("seconds", "nan", "a number of seconds above 0"),
        ("patience", "inf", "a number of seconds above 0"),
        ("patience", "5s", "a number of seconds above 0"),
        ("shard", "0/2", "I/N with I from 1 to N"),
    ],
)
def test_a_bad_number_names_the_flag_and_what_it_takes(capsys, flag, text, expected):
    with pytest.raises(SystemExit, match="2"):
        parsed(flag, text)
    assert f"--{flag}: {text!r} is not {expected}" in capsys.readouterr().err
