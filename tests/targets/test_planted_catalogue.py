"""Tests of the planted bugs take their names from the catalogue, and would skip an absent one."""

import re


def test_every_bug_that_is_written_is_listed(cli, root):
    source = "".join(path.read_text() for path in (root / "targets" / "planted").glob("*.py"))
    written = re.findall(r"^@breaks\(", source, re.MULTILINE)
    names = [listing["name"] for listing in cli("targets", "--json").value]
    listed = [name for name in names if name.startswith("planted:")]
    assert len(listed) == len(written) > 0
