"""Load what a command line asks for: the target, the settings and the baseline."""

import contextlib
import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from kvproof.harness.cases.results import Subject
from kvproof.harness.cases.wording import printable
from kvproof.harness.execution.registry import is_registered, load_target
from kvproof.harness.files.baseline import Baseline, read_baseline
from kvproof.harness.files.case_file import CaseFile
from kvproof.harness.files.settings import PATH_SETTINGS, read_settings
from kvproof.reference.target import Target, UsageError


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
    """Return the flags that were given for loading a target."""
    options = {"source": arguments.source, "device": arguments.device}
    return {name: value for name, value in options.items() if value}


def load(name: str, arguments: Namespace) -> tuple[Target, Subject]:
    """Load a target, and keep what it prints meanwhile off standard output."""
    with _stdout_to_stderr():
        return load_target(name, options_of(arguments))


def name_for_case(saved: CaseFile, path: Path, given: str | None) -> str:
    """Choose a case's target: the one given, its own if that is registered, or the settings'."""
    if given:
        return given
    if is_registered(saved.target):
        return saved.target
    if configured := read_settings(Path.cwd()).target:
        return configured
    if not saved.target:
        raise UsageError(f"{path}: the case names no target; give one with --target")
    raise UsageError(
        f"{path}: at target: {saved.target!r} is not a registered target, and a file never"
        " chooses code to run; name the target yourself with --target"
    )


def apply_settings(arguments: Namespace, names: Sequence[str]) -> None:
    """Fill in what the command line left out."""
    settings = read_settings(Path.cwd())
    for name in names:
        value = getattr(settings, name)
        if getattr(arguments, name) is None and value is not None:
            setattr(arguments, name, Path(value) if name in PATH_SETTINGS else value)


def load_baseline(arguments: Namespace) -> Baseline:
    """Read the baseline, if one is named, and warn of each entry that has expired."""
    baseline = read_baseline(arguments.baseline)
    for entry in baseline.entries:
        if entry.has_expired():
            notice = f"{entry.property}, {entry.signature} expired on {entry.expires}"
            print(printable(f"{arguments.baseline}: {notice}"), file=sys.stderr)
    return baseline
