"""Seeded random cases, each with its own subset of ops and features."""

import random
from collections.abc import Iterator
from dataclasses import replace

from kvproof.harness.cases.case import Case, Contract, Outcome
from kvproof.harness.cases.profile import Profile
from kvproof.harness.execution.executor import Executor
from kvproof.harness.search.draws import Choose, draw_config, pick
from kvproof.harness.search.fault_sweep import sweep
from kvproof.harness.search.moves import Moves

_LENGTHS = (8, 16, 32, 48)
_SHARES = {"tree": 1, "cache": 5, "scheduler": 2}
_KEPT_MAX = 500
_KEPT_OPS_MAX = 80
_CASES_PER_SWEEP = 400


def contract_weights(profile: Profile) -> list[Contract]:
    """A tree has far fewer behaviours than a cache, so it gets fewer of the cases."""
    return [contract for contract in profile.contracts for _ in range(_SHARES[contract])]


def swarm(executor: Executor, profile: Profile, seed: str) -> Iterator[Outcome]:
    """Yield outcomes for ever. A case that reaches a new mix of things is kept, to be extended."""
    draw = random.Random(seed).random

    def choose(count: int) -> int:
        return int(draw() * count)

    contracts = contract_weights(profile)
    kept: list[Case] = []
    mixes: set[frozenset[str]] = set()
    while True:
        if kept and not choose(6):
            start = pick(choose, kept)
        else:
            contract = pick(choose, contracts)
            start = Case(contract, draw_config(choose, profile, contract), ())
        outcome = _extend(executor, profile, start, choose)
        yield outcome
        mix = frozenset(outcome.reached)
        if outcome.breach or "shutdowns" in mix:
            continue
        if mix not in mixes and len(outcome.case.ops) <= _KEPT_OPS_MAX:
            mixes.add(mix)
            kept[_KEPT_MAX - 1 :] = []
            kept.insert(0, outcome.case)
        if start.contract == "cache" and not choose(_CASES_PER_SWEEP):
            short = replace(outcome.case, ops=outcome.case.ops[:12])
            yield from sweep(executor, short, profile.rules.fault_points)


def _extend(executor: Executor, profile: Profile, start: Case, choose: Choose) -> Outcome:
    with executor.guard:
        execution = executor.start(start.contract, start.config)
        for op in start.ops:
            execution.apply(op)
        if execution.run:
            moves = Moves(choose, profile, start.contract, execution.run)
            for _ in range(pick(choose, _LENGTHS)):
                drawn = None if execution.breach else moves.draw(choose)
                if drawn is None:
                    break
                execution.apply(drawn)
        return execution.finish()
