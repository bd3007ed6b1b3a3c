"""Mutate `implementation/` with Cosmic Ray's operators, and count what `kvproof check` kills.

Only a finding kills a mutant. Unit tests do not run, and neither an error nor an inconclusive
run counts.
"""

import argparse
import difflib
import json
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from cosmic_ray.ast import ast_nodes, get_ast
from cosmic_ray.mutating import mutate_code
from cosmic_ray.plugins import get_operator, operator_names

import kvproof
from benchmarks.timing import hardware, show_ratio

PACKAGE = Path(kvproof.__file__).parent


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


def killer(mutant: Mutant | None, ops: int) -> str | None:
    """Return the property that the mutant breaks. None as the mutant is the code as it stands."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(shutil.copytree(PACKAGE, Path(folder, "kvproof")))
        if mutant:
            (copy / "implementation" / mutant.path.name).write_text(mutant.source())
        command = f"-m kvproof check builtin --fail-fast --json --seed 1 --ops {ops}".split()
        done = subprocess.run([sys.executable, *command], cwd=folder, capture_output=True)
    if mutant is None and done.returncode:
        sys.exit(f"the unchanged code does not pass:\n{done.stdout.decode()}{done.stderr.decode()}")
    return json.loads(done.stdout)["findings"][0]["property"] if done.returncode == 1 else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--ops", type=int, default=60_000, help="the budget of each check")
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    mutants = list(all_mutants())
    sample = random.Random(arguments.seed).sample(mutants, arguments.sample)
    print(f"{hardware()}\n{len(sample)} of {len(mutants):,} mutants, seed {arguments.seed}")
    killer(None, arguments.ops)
    kills: Counter[str] = Counter()
    with ThreadPoolExecutor(arguments.jobs) as pool:
        killers = pool.map(partial(killer, ops=arguments.ops), sample)
        for number, (mutant, broken) in enumerate(zip(sample, killers, strict=True)):
            if broken:
                kills[broken] += 1
            else:
                print(f"  survivor, mutant {number}: {mutant.describe()}", flush=True)
    print(f"  {kills.total()} killed, by: {dict(kills.most_common())}")
    show_ratio("per cent killed", 100 * kills.total() / len(sample), least=90)


if __name__ == "__main__":
    main()
