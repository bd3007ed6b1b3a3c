"""A scope, a file's name and an exception's text stay text in every output."""

import json
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

TEXT = '\'"\n\x1b[31m</script><img src=x>`touch ran`$(touch ran)\\ ]]> \u202e\x00"""'
FILE = 'it\'s "a"\n\x1b[31m$(touch ran)<b>.py'
ADAPTER = f"""
from kvproof import Rules, Target
from kvproof.reference.tree import SpecTree

class Tree(SpecTree):
    def attach(self, root, prompt):
        if prompt.scope.salt:
            raise ValueError({TEXT!a})
        super().attach(root, prompt)

target = Target(tree=Tree, rules=Rules(scope_fields=("salt",)))
"""
TARGET = f"{FILE}:target"


@pytest.fixture
def case(cli, tmp_path):
    (tmp_path / FILE).write_text(ADAPTER)
    done = cli("check", TARGET, "--seed", 1, "--fail-fast", "--json", "--out", f"{FILE}.out")
    path = tmp_path / done.value["findings"][0]["case"]
    saved = json.loads(path.read_text())
    saved["ops"][0]["prompt"]["scope"]["salt"] = TEXT
    path.write_text(json.dumps(saved))
    return path


def test_in_the_terminal_junit_and_the_step_summary(cli, case, tmp_path):
    done = cli(
        "replay",
        case,
        "--target",
        TARGET,
        "--junit",
        "junit.xml",
        env={"GITHUB_STEP_SUMMARY": "summary"},
    )
    summary = (tmp_path / "summary").read_text()
    assert "\\x1b[31m</script>" in done.stdout
    assert all(line.isprintable() for line in (done.stdout + done.stderr + summary).split("\n"))
    assert all(line.startswith("    ") for line in summary.splitlines()[1:] if line)
    assert "</script>" in ElementTree.parse(tmp_path / "junit.xml").find(".//failure").get(
        "message"
    )


def test_in_the_replay_command(cli, case, tmp_path):
    command = cli("replay", case, "--target", TARGET, "--json").value["findings"][0]["replay"]
    done = subprocess.run(
        ["bash", "-c", f'"$0" -m {command}', sys.executable], cwd=tmp_path, capture_output=True
    )
    assert (done.returncode, (tmp_path / "ran").exists()) == (1, False)


def test_in_the_html(cli, case, tmp_path):
    assert cli("report", case, "--target", TARGET, "--out", "page.html").returncode == 0
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed((tmp_path / "page.html").read_text())
    assert (tags.count("script"), tags.count("img")) == (1, 0)
    assert sum("</script><img src=x>" in text for text in texts) >= 2


def test_in_the_exported_test(cli, case, tmp_path):
    assert cli("export", case, "--target", TARGET, "--out", "test_it.py").returncode == 0
    assert ascii(TEXT) in (tmp_path / "test_it.py").read_text()
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "test_it.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "AssertionError: no-crash: attach raised ValueError" in done.stdout
    assert "\x1b" not in done.stdout


def test_text_that_the_locale_lacks_is_spelt_out(cli, tmp_path, regression):
    (tmp_path / "known.toml").write_bytes(
        "[[known]]\ntarget = '*'\nproperty = 'right-kv'\nsignature = 'differs in lora'\n"
        "reason = 'déjà vu'".encode()
    )
    arguments = ("replay", regression("lora-ignored"), "--baseline", "known.toml")
    done = cli(*arguments, env={"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 0
    assert r"d\xe9j\xe0 vu" in done.stdout
