"""Parse the command line, run one command, and turn its verdict into an exit code."""

import contextlib
import errno
import importlib
import io
import os
import sys
import traceback
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from kvproof.harness.cases.case import Verdict
from kvproof.harness.cases.wording import printable
from kvproof.harness.cli.arguments import build_parser
from kvproof.harness.isolation import leftovers
from kvproof.harness.isolation.interrupts import signals_as_interrupts
from kvproof.reference.target import UsageError

EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}
_USAGE_ERROR = 2
_ERRORS_OF_WRITING = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EAGAIN)


def _run_command(arguments: Namespace) -> Verdict:
    """Import only the command that runs, so that none waits for another's libraries."""
    command = importlib.import_module(f"kvproof.harness.cli.{arguments.command}_command")
    verdict: Verdict = command.run(arguments)
    return verdict


def _discard_stdout() -> None:
    """Python flushes it once more at exit, which would fail again on a closed pipe."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _exit_code(arguments: Namespace) -> int:
    try:
        verdict = _run_command(arguments)
        sys.stdout.flush()
    except UsageError as error:
        _say(str(error))
        return _USAGE_ERROR
    except KeyboardInterrupt:
        _say("interrupted")
        return EXIT_CODES["inconclusive"]
    except BrokenPipeError:
        _discard_stdout()
        return EXIT_CODES["inconclusive"]
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _ERRORS_OF_WRITING:
            _discard_stdout()
            _say(f"the output cannot be written: {error.strerror}")
        else:
            traceback.print_exc()  # Python's own exit code would read as a finding.
            _say("an internal error, above, ended the run; please report it")
        return _USAGE_ERROR
    return EXIT_CODES[verdict]


def _say(message: str) -> None:
    with contextlib.suppress(OSError):  # Standard error may be full too, or its terminal gone.
        print(f"kvproof: {printable(message)}", file=sys.stderr)


def _restart_with_a_fixed_hash_seed() -> None:
    """An engine may free blocks in the order of a set of names, and one seed must give one run.

    Python reads the variable only as it starts. Another program that calls this one is left alone.
    """
    program, *arguments = sys.orig_argv[-len(sys.argv) :]
    is_the_program = Path(program).name == "kvproof" and arguments == sys.argv[1:]
    if is_the_program and not os.environ.get("PYTHONHASHSEED"):
        os.environ["PYTHONHASHSEED"] = "0"
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def main(argv: Sequence[str] | None = None) -> int:
    """Return the exit code. Only a finding gives 1, whatever else goes wrong."""
    arguments = build_parser().parse_args(argv)
    owns_the_process = argv is None
    if owns_the_process:
        _restart_with_a_fixed_hash_seed()
        leftovers.end_children_at_exit()
        if isinstance(sys.stdout, io.TextIOWrapper):  # Users' text may not fit their locale.
            sys.stdout.reconfigure(errors="backslashreplace")
    with signals_as_interrupts():
        code = _exit_code(arguments)
    if owns_the_process:
        leftovers.exit_despite_threads(code)
    return code
