"""Settings in and results out, for the commands that give a verdict."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from kvproof.harness.files.baseline import Baseline, read_baseline
from kvproof.harness.files.settings import read_settings
from kvproof.harness.files.writing import write_atomically
from kvproof.harness.output.json_result import result_value
from kvproof.harness.output.junit import junit_xml
from kvproof.harness.output.quoting import printable
from kvproof.harness.output.step_summary import step_summary
from kvproof.harness.output.text import summary_lines
from kvproof.harness.results import Result


def apply_settings(arguments: Namespace, names: Sequence[str]) -> None:
    """Fill in what the command line left out."""
    settings = read_settings(Path.cwd())
    for name in names:
        value = getattr(settings, name)
        if getattr(arguments, name) is None and value is not None:
            setattr(arguments, name, Path(value) if name in ("out", "baseline", "junit") else value)


def text_stream(arguments: Namespace) -> TextIO:
    return sys.stderr if arguments.json else sys.stdout


def load_baseline(arguments: Namespace) -> Baseline:
    baseline = read_baseline(arguments.baseline)
    for entry in baseline.entries:
        if entry.has_expired():
            notice = (
                f"{arguments.baseline}: {entry.property},"
                f" {entry.signature} expired on {entry.expires}"
            )
            print(printable(notice), file=sys.stderr)
    return baseline


def publish(result: Result, tests: Sequence[tuple[str, Result]], arguments: Namespace) -> None:
    print("", *summary_lines(result), sep="\n", file=text_stream(arguments))
    if arguments.json:
        print(json.dumps(result_value(result), indent=2))
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(summary, "a", encoding="utf-8") as file:  # Other commands share the file.
                file.write(step_summary(result))
        except OSError as error:
            print(
                printable(f"kvproof: {summary}: cannot be written: {error.strerror}"),
                file=sys.stderr,
            )
    if arguments.junit:
        write_atomically(arguments.junit, junit_xml(tests))
