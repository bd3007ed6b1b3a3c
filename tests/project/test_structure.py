"""One door and one judge, which no rule on imports can hold."""

import re


def files_with(root, pattern):
    paths = (root / "harness").rglob("*.py")
    matching = [path for path in paths if re.search(pattern, path.read_text())]
    return {str(path.relative_to(root / "harness")) for path in matching}


def test_only_the_door_calls_a_target(root):
    assert files_with(root, r"guard\.call\b|\b_instance\b") == {"execution/door.py"}


def test_only_a_check_decides_that_a_property_is_broken(root):
    files = files_with(root, r"(?<!class )\bViolation\(")
    assert {file.partition("/")[0] for file in files} == {"properties"}
