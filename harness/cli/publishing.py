"""Give a result in each form that the command line asks for."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import TextIO

from kvproof.harness.cases.results import Result
from kvproof.harness.cases.wording import printable
from kvproof.harness.files.writing import write_atomically
from kvproof.harness.reports.json_result import result_value
from kvproof.harness.reports.junit import junit_xml
from kvproof.harness.reports.step_summary import BYTES_MAX, step_summary
from kvproof.harness.reports.text import summary_lines


def text_stream(arguments: Namespace) -> TextIO:
    """Return where text goes. With `--json`, standard output holds nothing but the JSON."""
    return sys.stderr if arguments.json else sys.stdout


def publish(result: Result, tests: Sequence[tuple[str, Result]], arguments: Namespace) -> None:
    """Print the summary, and write the other forms. `tests` are JUnit's, each with its name."""
    print("", *summary_lines(result), sep="\n", file=text_stream(arguments))
    if arguments.json:
        print(json.dumps(result_value(result), indent=2))
    if summary_path := os.environ.get("GITHUB_STEP_SUMMARY"):
        _append_step_summary(summary_path, result)
    if arguments.junit:
        write_atomically(arguments.junit, junit_xml(tests))


def _append_step_summary(path: str, result: Result) -> None:
    """Other commands share the file. Failing to write it does not change the verdict."""
    try:
        with open(path, "a", encoding="utf-8") as file:
            file.write(step_summary(result, BYTES_MAX - os.fstat(file.fileno()).st_size))
    except OSError as error:
        print(printable(f"kvproof: {path}: cannot be written: {error.strerror}"), file=sys.stderr)
