"""`kvproof new`."""

from argparse import Namespace
from importlib.resources import files

from kvproof.harness.cases.case import Verdict
from kvproof.harness.cases.wording import printable, shell_word
from kvproof.harness.files.writing import write_atomically
from kvproof.reference.target import UsageError


def run(arguments: Namespace) -> Verdict:
    """Copy the contract's template to a file that does not exist yet."""
    path = arguments.file
    if path.suffix != ".py":
        raise UsageError(f"{path}: an adapter's name must end in .py")
    templates = files("kvproof.harness.cli.templates")
    template = templates.joinpath(f"{arguments.contract}.py").read_text("utf-8")
    write_atomically(path, template, overwrite=False)
    target = shell_word(f"{path}:target")
    print(f"wrote {printable(str(path))}; check it with: kvproof check {target}")
    return "pass"
