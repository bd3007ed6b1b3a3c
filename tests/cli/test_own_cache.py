"""`kvproof new`, and the self-check that tells an adapter's mistake from a cache's bug."""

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


def test_new_never_overwrites(cli, tmp_path):
    (tmp_path / "mine.py").write_text("precious")
    assert cli("new", "mine.py").returncode == 2
    assert (tmp_path / "mine.py").read_text() == "precious"


@pytest.mark.parametrize(
    ("old", "new", "property"),
    [
        ("[prompt.scope]", "[None]", "right-kv"),
        ("self.unread.append(block)", "pass", "no-leak"),
        (
            "        self.cache.blocks.clear()\n        self.cache.keys.clear()\n",
            "",
            "matches-spec",
        ),
    ],
)
def test_a_bug_in_the_cache_exits_1(edited, old, new, property):
    done = edited(old, new)
    assert done.returncode == 1
    assert f"FINDING {property}" in done.stdout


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
        ("target = Target(", "mine = Target(", "Did you mean mine.py:mine?"),
        ("class Adapter:", "class Adapter", "SyntaxError"),
    ],
)
def test_a_mistake_in_the_adapter_exits_2_with_the_fix(edited, old, new, fix):
    done = edited(old, new)
    assert done.returncode == 2
    assert fix in done.stderr
