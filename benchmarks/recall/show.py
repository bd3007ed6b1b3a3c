"""Check that entries take effect: each script exits with 0, and with 1 once its fix is undone."""

import argparse
import runpy
import subprocess
import sys

from benchmarks.recall.entries import FOLDER, Entry, all_entries, read_entry
from benchmarks.recall.undo import Reach, take_reach, undo

# The scripts start their engines as those of the findings do.
_SETUPS = {"vllm": "vllm_0_35", "sglang": "sglang_1_0"}
_BUG = "BUG: "


def run_script(entry: Entry, *, is_undone: bool) -> None:
    """Run an entry's script in this process."""
    sys.path[:0] = [
        str(entry.script.parent),
        str(FOLDER.parents[1] / "findings" / _SETUPS[entry.engine]),
    ]
    if is_undone:
        undo(entry.edits)
    try:
        runpy.run_path(str(entry.script), run_name="__main__")
    except SystemExit as ending:
        if is_undone and ending.code and take_reach() is not Reach.TRIGGERED:
            sys.exit("the script failed, but no `wrong` of its edits differed from the fix")
        raise


def problem_with(entry: Entry) -> str | None:
    """Run its script both ways, each in a new process. Return what is amiss, if anything is."""
    fixed, undone = _run(entry, "fixed"), _run(entry, "undone")
    if fixed.returncode:
        return f"it fails with the fix in place:\n{fixed.stderr}"
    if not any(line.startswith(_BUG) for line in undone.stderr.splitlines()):
        return f"it shows no bug with the fix undone:\n{undone.stderr}"
    return None


def _run(entry: Entry, way: str) -> "subprocess.CompletedProcess[str]":
    command = [sys.executable, "-m", "benchmarks.recall.show", "--only", way, entry.name]
    return subprocess.run(command, capture_output=True, text=True, cwd=FOLDER.parents[1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="ENGINE/NUMBER", help="default: all")
    parser.add_argument("--only", choices=["fixed", "undone"], help="just run one script, this way")
    arguments = parser.parse_args()
    entries = list(map(read_entry, arguments.names)) or all_entries()
    if arguments.only:
        run_script(entries[0], is_undone=arguments.only == "undone")
        return 0
    problems = 0
    for entry in entries:
        problem = problem_with(entry)
        print(f"{entry.name}: {problem or 'takes effect'}", flush=True)
        problems += problem is not None
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
