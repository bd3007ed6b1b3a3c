"""`kvproof export`."""

from argparse import Namespace

from kvproof.harness.cases.case import Verdict
from kvproof.harness.cases.wording import printable
from kvproof.harness.cli.loading import name_for_case, options_of
from kvproof.harness.files.case_file import read_case
from kvproof.harness.files.writing import write_atomically
from kvproof.harness.reports.export import exported_test


def run(arguments: Namespace) -> Verdict:
    """Print a case as a pytest function, or write it to a new file. The target is not loaded."""
    saved = read_case(arguments.case)
    target_name = name_for_case(saved, arguments.case, arguments.target)
    source = exported_test(saved, target_name, options_of(arguments))
    if arguments.out:
        write_atomically(arguments.out, source, overwrite=False)
        print(f"wrote {printable(str(arguments.out))}")
    else:
        print(source, end="")
    return "pass"
