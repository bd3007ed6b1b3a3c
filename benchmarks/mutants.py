"""Mutate `implementation/` with Cosmic Ray's operators, and count what kills each mutant.

The search comes first. It kills by a finding, or by a crash in the self-check's first calls, which
is `no-crash` under another exit code. What it leaves goes to the implementation's tests.
"""

import argparse
import difflib
import multiprocessing
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch  # noqa: F401 - imported once, and not by each mutant.
from cosmic_ray.ast import ast_nodes, get_ast
from cosmic_ray.mutating import mutate_code
from cosmic_ray.plugins import get_operator, operator_names

import kvproof
from benchmarks.search import check
from benchmarks.timing import hardware, show_ratio
from kvproof.harness.execution.registry import load_target
from kvproof.harness.search.searcher import Search
from kvproof.reference.target import UsageError

PACKAGE = Path(kvproof.__file__).parent
ROOT = Path(__file__).parents[1]
TESTS = (ROOT / "tests/implementation", ROOT / "gpu_smoke/test_round_trips.py")
MODEL_SOURCES = ("huggingface", "model_")
MODEL_TESTS = (
    ROOT / "tests/implementation/test_models.py",
    ROOT / "tests/implementation/test_distilgpt2.py",
)
BY_TESTS, SURVIVES = "tests", "survives"


class Mutant(NamedTuple):
    path: Path
    line: int
    operator: str
    occurrence: int

    def source(self) -> str:
        code: str = mutate_code(
            self.path.read_text(), get_operator(self.operator)(), self.occurrence
        )
        return code

    def describe(self) -> str:
        diff = difflib.ndiff(self.path.read_text().splitlines(), self.source().splitlines())
        changed = (f"      {line[0]} {line[1:].strip()}" for line in diff if line[0] in "+-")
        return "\n".join([f"{self.path.name}:{self.line}", *changed])


def _is_annotation(node: Any) -> bool:
    """Changing the `|` of `int | None` says nothing about behaviour."""
    while node.parent is not None:
        before = node.get_previous_sibling()
        if before == "->" or (before == ":" and node.parent.type in ("tfpdef", "annassign")):
            return True
        node = node.parent
    return False


def all_mutants() -> Iterator[Mutant]:
    operators = {name: get_operator(name) for name in sorted(operator_names())}
    for path in sorted((PACKAGE / "implementation").glob("*.py")):
        nodes = list(ast_nodes(get_ast(path.read_text())))
        for name, operator in operators.items():
            if operator.arguments():
                continue
            positions = operator().mutation_positions
            places = [(node, start) for node in nodes for start, _ in positions(node)]
            for occurrence, (node, (line, _)) in enumerate(places):
                if not _is_annotation(node):
                    yield Mutant(path, line, name, occurrence)


def fate(mutant: Mutant | None, ops: int) -> str:
    """Return what kills the mutant, or that it survives. Needs a new process."""
    assert "kvproof.implementation" not in sys.modules
    with tempfile.TemporaryDirectory() as folder:
        package = shutil.copytree(PACKAGE, Path(folder, "kvproof"))
        if mutant:
            (package / "implementation" / mutant.path.name).write_text(mutant.source())
        kvproof.__path__.insert(0, str(package))
        if mutant and mutant.path.name.startswith(MODEL_SOURCES):  # The search runs no model.
            return tested(folder, MODEL_TESTS)
        if killer := searched(ops):
            return killer
        left_out = [f"--ignore={path}" for path in MODEL_TESTS] if mutant else []
        return tested(folder, [*TESTS, *left_out])


def searched(ops: int) -> str | None:
    """Return what kills the mutant in a search, if anything does."""
    try:
        load_target("builtin")
    except Exception:
        return "import"
    try:
        result = check("builtin", Search(1, ops=ops, fail_fast=True))
    except UsageError:
        return "self-check"
    return result.findings[0].breach.property if result.findings else None


def tested(folder: str, arguments: Sequence[object]) -> str:
    """Run tests on the copy of the package in `folder`, which comes first as the working one."""
    command = [sys.executable, "-m", "pytest", "-x", "--timeout=60", "-p", "no:cacheprovider"]
    done = subprocess.run([*command, *map(str, arguments)], cwd=folder, capture_output=True)
    return BY_TESTS if done.returncode else SURVIVES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--ops", type=int, default=40_000, help="the budget of each check")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--only", type=int, nargs="+", help="these mutants of the sample")
    arguments = parser.parse_args()
    mutants = list(all_mutants())
    sample = dict(enumerate(random.Random(arguments.seed).sample(mutants, arguments.sample)))
    sample = {number: sample[number] for number in arguments.only or sample}
    print(f"{hardware()}\n{len(sample)} of {len(mutants):,} mutants, seed {arguments.seed}")
    fates: Counter[str] = Counter()
    with multiprocessing.get_context("fork").Pool(arguments.jobs, maxtasksperchild=1) as pool:
        results = pool.imap(partial(fate, ops=arguments.ops), [None, *sample.values()])
        if next(results) != SURVIVES:
            sys.exit("the unchanged code fails the search or a test; run `tox` to see which")
        for (number, mutant), result in zip(sample.items(), results, strict=True):
            fates[result] += 1
            if result == SURVIVES:
                print(f"  mutant {number} survives: {mutant.describe()}", flush=True)
    print(f"  {dict(fates.most_common())}")
    viable = len(sample) - fates["import"]  # One that cannot be imported tests nothing.
    killed = viable - fates[SURVIVES]
    print(f"  the search kills {killed - fates[BY_TESTS]}, and the tests {fates[BY_TESTS]} more")
    show_ratio(f"per cent killed, {killed} of {viable}", 100 * killed / viable, least=90)


if __name__ == "__main__":
    main()
