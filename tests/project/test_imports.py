"""What must stay light. `.importlinter` says which folder may import which."""

import subprocess
import sys

import pytest

IMPORT_ALL_OF = """
import importlib, pkgutil, sys
package = importlib.import_module(sys.argv[1])
for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
    print(importlib.import_module(module.name).__name__)
"""


@pytest.mark.parametrize("folder", ["reference", "kit", "targets.plain", "targets.planted"])
def test_it_needs_only_the_standard_library(root, folder):
    without_site_packages = [sys.executable, "-S", "-c", IMPORT_ALL_OF, f"kvproof.{folder}"]
    assert f"kvproof.{folder}." in subprocess.check_output(without_site_packages, cwd=root).decode()


def test_help_imports_neither_torch_nor_hypothesis():
    command = [sys.executable, "-X", "importtime", "-m", "kvproof", "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "argparse" in imported
    assert not imported & {"torch", "hypothesis", "numpy"}
