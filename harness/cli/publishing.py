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
from kvproof.harness.reports.step_summary import step_summary
from kvproof.harness.reports.text import summary_lines


def text_stream(arguments: Namespace) -> TextIO:
    return sys.stderr if arguments.json else sys.stdout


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
