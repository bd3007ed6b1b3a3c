"""Mutate `implementation/` with Cosmic Ray's operators, and count what `kvproof check` kills.

Unit tests do not run. A mutant is killed by a finding, or by a crash in the self-check's first
calls, which is `no-crash` under another exit code. An inconclusive run kills nothing.
"""

import argparse
import difflib
import multiprocessing
import random
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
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
SURVIVALS = ("pass", "inconclusive")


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
    """Return what kills the mutant, or the verdict that it survives with. Needs a new process."""
    assert "kvproof.implementation" not in sys.modules
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(PACKAGE / "implementation", Path(folder, "implementation"))
        if mutant:
            (copy / mutant.path.name).write_text(mutant.source())
        kvproof.__path__.insert(0, folder)
        try:
            load_target("builtin")
        except Exception:
            return "import"
        try:
            result = check("builtin", Search(1, ops=ops, fail_fast=True))
        except UsageError:
            return "self-check"
    return result.findings[0].breach.property if result.findings else result.verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, default=300)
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
        if next(results) != "pass":
            sys.exit("the unchanged code does not pass")
        for (number, mutant), result in zip(sample.items(), results, strict=True):
            fates[result] += 1
            if result in SURVIVALS:
                print(f"  mutant {number} survives ({result}): {mutant.describe()}", flush=True)
    print(f"  {dict(fates.most_common())}")
    viable = len(sample) - fates["import"]  # One that cannot be imported tests nothing.
    killed = viable - sum(fates[verdict] for verdict in SURVIVALS)
    show_ratio(f"per cent killed, {killed} of {viable}", 100 * killed / viable, least=90)


if __name__ == "__main__":
    main()
