"""Load the target that a command line asks for."""

import contextlib
import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from kvproof.harness.errors import UsageError
from kvproof.harness.files.case_file import CaseFile
from kvproof.harness.files.settings import read_settings
from kvproof.harness.registry import is_registered, load_target
from kvproof.harness.results import Subject
from kvproof.reference.target import Target


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Engines log as they are imported, some from native code."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def options_of(arguments: Namespace) -> dict[str, str]:
    return {key: value for key in ("source", "device") if (value := getattr(arguments, key))}


def load(name: str, arguments: Namespace) -> tuple[Target, Subject]:
    with _stdout_to_stderr():
        return load_target(name, options_of(arguments))


def name_for_case(saved: CaseFile, path: Path, given: str | None) -> str:
    if given or is_registered(saved.target):
        return given or saved.target
    if configured := read_settings(Path.cwd()).target:
        return configured
    raise UsageError(
        f"{path}: at target: {saved.target!r} is not a registered target, and a file never"
        " chooses code to run; name the target yourself with --target"
    )
