"""Parse the command line, run one command, and turn its verdict into an exit code."""

import importlib
import os
import signal
import sys
import traceback
from argparse import Namespace
from collections.abc import Sequence

from kvproof.harness.cases.case import Verdict
from kvproof.harness.cases.wording import printable
from kvproof.harness.cli.arguments import build_parser
from kvproof.reference.target import UsageError

EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}
_USAGE_ERROR = 2


def _run_command(arguments: Namespace) -> Verdict:
    """Import only the command that runs, so that none waits for another's libraries."""
    command = importlib.import_module(f"kvproof.harness.cli.{arguments.command}_command")
    verdict: Verdict = command.run(arguments)
    return verdict


def _discard_stdout() -> None:
    """Python flushes it once more at exit, which would fail again on a closed pipe."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(argv: Sequence[str] | None = None) -> int:
    """Return the exit code. Only a finding gives 1, whatever else goes wrong."""
    arguments = build_parser().parse_args(argv)
    # A CI job's timeout should keep the findings, as Ctrl-C does.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        verdict = _run_command(arguments)
        sys.stdout.flush()
    except UsageError as error:
        print(f"kvproof: {printable(str(error))}", file=sys.stderr)
        return _USAGE_ERROR
    except KeyboardInterrupt:
        print("kvproof: interrupted", file=sys.stderr)
        return EXIT_CODES["inconclusive"]
    except BrokenPipeError:
        _discard_stdout()
        return EXIT_CODES["inconclusive"]
    except Exception:
        traceback.print_exc()  # Python's own exit code would read as a finding.
        print("kvproof: an internal error, above, ended the run; please report it", file=sys.stderr)
        return _USAGE_ERROR
    finally:
        signal.signal(signal.SIGTERM, previous)
    return EXIT_CODES[verdict]
