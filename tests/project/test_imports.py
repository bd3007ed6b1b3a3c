"""Which folder may import what, as docs/architecture.md states it."""

import ast
import subprocess
import sys

import pytest

HARNESS_LIBRARIES = ("hypothesis", "matplotlib", "msgspec", "numpy", "pytest", "tomli", "tqdm")
ALLOWED = {
    "reference": ("kvproof.reference",),
    "implementation": ("kvproof.implementation", "kvproof.reference.vocabulary", "numpy", "torch"),
    "harness": ("kvproof.harness", "kvproof.reference", "tomllib", *HARNESS_LIBRARIES),
    # The plain cache is a second opinion, so it shares nothing with the first.
    "targets/plain": ("kvproof.targets.plain", "kvproof.reference"),
    "targets/planted": ("kvproof.targets.plain", "kvproof.targets.planted", "kvproof.reference"),
}
EXCEPTIONS = {
    ("implementation/huggingface.py", "transformers.cache_utils"),
    ("harness/files/adapter_template.py", "kvproof"),  # It is a user's file.
}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield "." * node.level + (node.module or "")


@pytest.mark.parametrize("folder", ALLOWED)
def test_a_folder_imports_only_what_it_may(root, folder):
    allowed = tuple(f"{name}." for name in (*ALLOWED[folder], *sys.stdlib_module_names))
    found = {
        (str(path.relative_to(root)), name)
        for path in (root / folder).rglob("*.py")
        for name in imports_of(path)
    }
    assert found
    assert {entry for entry in found if not f"{entry[1]}.".startswith(allowed)} <= EXCEPTIONS


def test_help_imports_neither_torch_nor_hypothesis():
    command = [sys.executable, "-X", "importtime", "-m", "kvproof", "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "argparse" in imported
    assert not imported & {"torch", "hypothesis", "numpy"}
