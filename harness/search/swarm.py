"""Seeded random cases, each with its own subset of ops and features."""

import random
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from kvproof.harness.cases.case import Case, Contract, Outcome
from kvproof.harness.cases.profile import Profile
from kvproof.harness.execution.executor import Executor
from kvproof.harness.search.cache_moves import CacheMoves
from kvproof.harness.search.draws import Choose, draw_config, pick, usually
from kvproof.harness.search.fault_sweep import sweep
from kvproof.harness.search.moves import Moves
from kvproof.harness.search.scheduler_moves import SchedulerMoves
from kvproof.harness.search.tree_moves import TreeMoves

MOVES: Mapping[Contract, type[Moves[Any]]] = {
    "tree": TreeMoves,
    "cache": CacheMoves,
    "scheduler": SchedulerMoves,
}

_LENGTHS = (8, 16, 32, 48)
# A tree has far fewer behaviours than a cache, so it gets fewer of the cases.
_SHARES = {"tree": 1, "cache": 5, "scheduler": 2}
_CASES_PER_EXTENDED_CASE = 6
_KEPT_MAX = 500
_KEPT_OPS_MAX = 80
_CASES_PER_SWEEP = 400
_SWEPT_OPS_MAX = 12


def swarm(executor: Executor, profile: Profile, seed: str) -> Iterator[Outcome]:
    """Yield outcomes for ever. A case that reaches a new mix of things is kept, to be extended."""
    draw = random.Random(seed).random

    def choose(count: int) -> int:
        return int(draw() * count)

    contracts = [contract for contract in profile.contracts for _ in range(_SHARES[contract])]
    kept: list[Case] = []  # Newest first.
    mixes: set[frozenset[str]] = set()
    while True:
        if not kept or usually(choose, _CASES_PER_EXTENDED_CASE):
            contract = pick(choose, contracts)
            start = Case(contract, draw_config(choose, profile, contract), ())
        else:
            start = pick(choose, kept)
        outcome = _extend(executor, profile, start, choose)
        yield outcome

        case, mix = outcome.case, frozenset(outcome.reached)
        if outcome.breach or "shutdowns" in mix:
            continue  # No op could follow it.
        if mix not in mixes and len(case.ops) <= _KEPT_OPS_MAX:
            mixes.add(mix)
            kept = [case, *kept][:_KEPT_MAX]
        if case.contract == "cache" and choose(_CASES_PER_SWEEP) == 0:
            opening = replace(case, ops=case.ops[:_SWEPT_OPS_MAX])
            yield from sweep(executor, opening, profile.rules.fault_points)


def _extend(executor: Executor, profile: Profile, start: Case, choose: Choose) -> Outcome:
    """Run a case, and then draw and run further ops."""
    with executor.guard:
        execution = executor.start(start.contract, start.config)
        for op in start.ops:
            execution.apply(op)
        if execution.run:
            moves = MOVES[start.contract](choose, execution.run, profile)
            for _ in range(pick(choose, _LENGTHS)):
                drawn = None if execution.breach else moves.draw(choose)
                if drawn is None:
                    break
                execution.apply(drawn)
        return execution.finish()
