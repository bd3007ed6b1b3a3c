"""`kvproof new`, and the self-check that tells an adapter's mistake from a cache's bug."""

import re

import pytest


@pytest.fixture
def edited(cli, tmp_path):
    def check(old, new, name="mine.py:target"):
        assert cli("new", "mine.py").returncode == 0
        path = tmp_path / "mine.py"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
        return cli("check", name, "--seed", 1, "--ops", 6000, "--fail-fast")

    return check


@pytest.mark.parametrize("name", ["mine.py:target", "mine:target", "mine.py:Adapter"])
def test_the_new_adapter_passes(edited, name):
    assert edited("", "", name).returncode == 0


@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [
        ("[block * self.size + i", "[(block + 1) * self.size + i", "extra_blocks=1"),
        ("self.unread.append(block)", "self.unread.insert(0, block)", "evicts_early=True"),
    ],
)
def test_a_declared_difference_is_no_finding(cli, tmp_path, old, new, rule):
    cli("new", "mine.py")
    path = tmp_path / "mine.py"
    path.write_text(path.read_text().replace(old, new).replace("abandons=True", rule))
    assert cli("check", "mine.py:target", "--seed", 1, "--ops", 6000).returncode == 0


def test_a_case_that_needs_an_undeclared_rule_is_inconclusive(edited, cli, regression):
    edited("abandons=True", "")
    done = cli("replay", regression("publish-unwritten"), "--target", "mine.py:target")
    assert done.returncode == 3
    assert "Rules(abandons=True)" in done.stdout


def test_parity_compares_counters_only_if_both_have_them(cli, regression):
    cli("new", "mine.py")
    assert cli("parity", "mine.py:target", "spec", regression("lora-ignored")).returncode == 0


def test_every_command_takes_the_target_from_the_settings(edited, cli, tmp_path):
    edited("[prompt.scope]", "[None]")
    (tmp_path / "pyproject.toml").write_text('[tool.kvproof]\ntarget = "mine.py:target"')
    assert cli("replay", "kvproof-cases").returncode == 1
    assert cli("trace", "-", "--json", input='{"tokens": [1]}').value["target"] == "mine.py:target"


def test_a_baseline_knows_one_target_by_each_of_its_names(edited, cli, tmp_path):
    edited("[prompt.scope]", "[None]")
    (finding,) = cli("replay", "kvproof-cases", "--target", "mine:target", "--json").value[
        "findings"
    ]
    entry = f'property = "right-kv"\nsignature = "{finding["signature"]}"\nreason = "later"'
    (tmp_path / "known.toml").write_text(f'[[known]]\ntarget = "mine.py:target"\n{entry}')
    replay = ("replay", "kvproof-cases", "--baseline", "known.toml", "--target")
    names = ("./mine.py:target", "mine:target", "mine.py:Adapter")
    assert [cli(*replay, name).returncode == 0 for name in names] == [True, True, False]


def test_new_never_overwrites(cli, tmp_path):
    (tmp_path / "mine.py").write_text("precious")
    assert cli("new", "mine.py").returncode == 2
    assert (tmp_path / "mine.py").read_text() == "precious"


@pytest.mark.parametrize(
    ("old", "new", "property"),
    [
        ("[prompt.scope]", "[None]", "right-kv"),
        ("self.unread.append(block)", "pass", "no-leak"),
        ("[block * self.size + i", "[(block + 1) * self.size + i", "right-kv"),
        ("self.unread.append(block)", "self.unread.insert(0, block)", "reuses"),
        (
            "        self.cache.blocks.clear()\n        self.cache.keys.clear()\n",
            "",
            "right-kv|matches-spec",
        ),
    ],
)
def test_a_bug_in_the_cache_exits_1(edited, old, new, property):
    done = edited(old, new)
    assert done.returncode == 1
    assert re.search(f"FINDING ({property})", done.stdout)


@pytest.mark.parametrize(
    ("old", "new", "fix"),
    [
        ("def commit(", "def comit(", "Define it as `def commit(self, request)`"),
        (", group: int) ->", ") ->", "Define it as `def slots(self, request, group)`"),
        ("(self, config: Config)", "(self)", "It must take one Config"),
        ("return len(hits) * self.size", "return True", "the number of tokens reused, or None"),
        ("return more is not None", "return None", "True, or False to refuse"),
        ("block * self.size + i for", "block for", "block id * block size + offset"),
        ("self.tables.pop(", "self.tabels.pop(", "AttributeError"),
        ("ToyCache(config.num_blocks)", "ToyCache(config.num_blocks - 1)", "headroom_blocks"),
        ('("lora", "salt")', '("lora")', "needs a comma"),
        ('("lora", "salt")', '("adapter",)', "choose from lora"),
        ("abandons=True", 'publishes_at="comit"', "must be Literal['commit', 'release']"),
        ("abandons=True", 'options={"a": 1}', "Rules.options is {'a': 1}"),
        ("abandons=True", "headroom_blocks=-1", "cannot be negative"),
        ("rules=Rules(", "rules=dict(", "must be like Rules(...)"),
        ("[: len(hits) * self.size + budget]", "", "chunked_prefill=False"),
        ("def begin_step(", "speculate = min\n\n    def begin_step(", "has no method truncate"),
        ("target = Target(", "mine = Target(", "Did you mean mine.py:mine?"),
        ("class Adapter:", "class Adapter", "SyntaxError"),
    ],
)
def test_a_mistake_in_the_adapter_exits_2_with_the_fix(edited, old, new, fix):
    done = edited(old, new)
    assert done.returncode == 2
    assert fix in done.stderr
