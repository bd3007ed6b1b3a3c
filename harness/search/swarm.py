"""Seeded random cases, each with its own subset of ops and features. Most are small."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from kvproof.harness.cases.case import Case, Contract, Outcome
from kvproof.harness.cases.configs import first_config, first_sizes
from kvproof.harness.cases.profile import Profile
from kvproof.harness.execution.executor import Executor
from kvproof.harness.search.cache_moves import CacheMoves
from kvproof.harness.search.choices import Choose, pick, sometimes
from kvproof.harness.search.draws import draw_config
from kvproof.harness.search.effort import Meter
from kvproof.harness.search.fault_sweep import sweep
from kvproof.harness.search.moves import Menu, Moves
from kvproof.harness.search.plot import plot
from kvproof.harness.search.scheduler_moves import SchedulerMoves
from kvproof.harness.search.shapes import SMALL, Shape, dimensions_of, draw_shape
from kvproof.harness.search.small_cases import draw_small_workload
from kvproof.harness.search.steering import Steering, Traits, traits_of
from kvproof.harness.search.tree_moves import TreeMoves
from kvproof.harness.search.workloads import Workload, marathon

MOVES: Mapping[Contract, type[Moves[Any]]] = {
    "tree": TreeMoves,
    "cache": CacheMoves,
    "scheduler": SchedulerMoves,
}

# A tree has far fewer behaviours than a cache, so it gets fewer of the cases.
_SHARES = {"tree": 1, "cache": 5, "scheduler": 2}
_CASES_PER_EXTENDED_CASE = 6
_KEPT_MAX = 500
_KEPT_OPS_MAX = 80
_CASES_PER_SWEEP = 400
_CASES_PER_TRY_OF_UNFIRED_POINTS = 8
_SWEPT_OPS_MAX = 12
_DRAWS_PER_CASE_MAX = 12

_EFFORT_BEFORE_LARGE_CASES = 4000
_LARGE_EFFORT_PER_SMALL = 0.6  # They take longer than their effort says.
# One large case may cost this share of all the small ones so far, so a slow target gets none that
# would eat its budget, and a long search gets ever larger ones.
_SHARE_FOR_ONE_CASE = 1 / 10
_EFFORT_OF_ONE_CASE_MAX = 12_000
_EFFORT_BEFORE_A_MARATHON = 250_000  # About as much as one costs.
_MARATHON_BLOCKS = 16


def swarm(executor: Executor, profile: Profile, seed: str) -> Iterator[Outcome]:
    """Yield outcomes for ever."""
    cases = _Swarm(executor, profile, seed)
    while True:
        if cases.is_marathon_due():
            yield cases.marathon_case()
        elif cases.is_large_case_due():
            yield cases.large_case()
        else:
            yield from cases.small_case()


def play(
    choose: Choose,
    executor: Executor,
    profile: Profile,
    start: Case,
    menu: Menu,
    workload: Workload,
    meter: Meter,
) -> Outcome:
    """Run the ops of `start`, and then the workload's."""
    with executor.guard:
        execution = executor.start(start.contract, start.config)
        for op in start.ops:
            meter.add(op, execution.apply(op))
        if execution.run and not execution.breach:
            moves = MOVES[start.contract](choose, execution.run, profile, menu)
            for op in workload(choose, moves):
                meter.add(op, execution.apply(op))
                if execution.breach or execution.is_out_of_time:
                    break
        return execution.finish()


class _Swarm:
    """What a search remembers from one case to the next."""

    def __init__(self, executor: Executor, profile: Profile, seed: str) -> None:
        self._executor = executor
        self._profile = profile
        self._random = random.Random(seed).random
        self._contracts = [each for each in profile.contracts for _ in range(_SHARES[each])]
        self._steering: defaultdict[Contract, Steering] = defaultdict(Steering)
        self._kept: list[Case] = []  # Newest first.
        self._mixes: set[frozenset[str]] = set()
        self._unfired_points = list(profile.rules.fault_points)
        self._small_effort = 0.0
        self._marathons = [each for each in profile.contracts if each != "tree"]
        self._next_marathon_at = _EFFORT_BEFORE_A_MARATHON
        self._turns: Counter[tuple[Contract, str]] = Counter()
        self._large_effort = {
            (contract, dimension): 0.0
            for contract in profile.contracts
            for dimension in dimensions_of(profile, contract)
        }

    def is_marathon_due(self) -> bool:
        return bool(self._marathons) and self._small_effort > self._next_marathon_at

    def marathon_case(self) -> Outcome:
        """Run a contract's one very long case, on the plainest config."""
        contract, rules = self._marathons.pop(), self._profile.rules
        self._next_marathon_at += _EFFORT_BEFORE_A_MARATHON
        size = min(first_sizes(rules))
        config = first_config(rules, size, _MARATHON_BLOCKS, window=2 * size)
        menu = MOVES[contract].draw_menu(self._choose, self._profile, contract, config)
        menu = replace(menu, uses_samples=False)  # They are exempt from the checks of order.
        start = Case(contract, config, ())
        return self._play(start, menu, marathon, Meter(contract, config))

    def is_large_case_due(self) -> bool:
        earned = _LARGE_EFFORT_PER_SMALL * (self._small_effort - _EFFORT_BEFORE_LARGE_CASES)
        return sum(self._large_effort.values()) < earned

    def large_case(self) -> Outcome:
        """Run one in the dimension that has had the least effort, for its contract's share."""
        spent = self._large_effort
        contract, dimension = min(spent, key=lambda each: spent[each] / _SHARES[each[0]])
        allowed = min(int(self._small_effort * _SHARE_FOR_ONE_CASE), _EFFORT_OF_ONE_CASE_MAX)
        others = dimensions_of(self._profile, contract)
        shape = draw_shape(
            self._choose, dimension, others, allowed, self._turns[contract, dimension]
        )
        outcome, effort = self._run(contract, shape)
        self._turns[contract, dimension] += 1
        spent[contract, dimension] += effort
        return outcome

    def small_case(self) -> Iterator[Outcome]:
        """Run one, and maybe sweep its faults. If it reaches a new mix, keep it to be extended."""
        outcome, effort = self._run(pick(self._choose, self._contracts), SMALL)
        self._small_effort += effort
        yield outcome

        case, mix = outcome.case, frozenset(outcome.reached)
        if outcome.breach or "shutdowns" in mix:
            return  # No op could follow it.
        if mix not in self._mixes and len(case.ops) <= _KEPT_OPS_MAX:
            self._mixes.add(mix)
            self._kept = [case, *self._kept][:_KEPT_MAX]
        if case.contract == "cache":
            yield from self._with_faults(case)

    def _with_faults(self, case: Case) -> Iterator[Outcome]:
        """Rarely sweep every fault point. A pass needs each to fire, so often try the unfired."""
        draw = self._choose(_CASES_PER_SWEEP)
        if draw == 0:
            opening = replace(case, ops=case.ops[:_SWEPT_OPS_MAX])
            yield from sweep(self._executor, opening, self._profile.rules.fault_points)
        elif draw % _CASES_PER_TRY_OF_UNFIRED_POINTS == 0:
            for point in list(self._unfired_points):
                first_passing_fails = next(sweep(self._executor, case, [point]))
                if first_passing_fails.reached[f"fault:{point}"]:
                    self._unfired_points.remove(point)
                yield first_passing_fails

    def _choose(self, count: int) -> int:
        return int(self._random() * count)

    def _run(self, contract: Contract, shape: Shape) -> tuple[Outcome, float]:
        """Draw a case and run it. Return its outcome and its effort."""
        start, menu, traits = self._steered_start(contract, shape)
        meter = Meter(contract, start.config)
        workload: Workload = partial(plot, meter=meter)
        if shape == SMALL:
            workload = draw_small_workload(self._choose, start)
        outcome = self._play(start, menu, workload, meter)
        self._steering[contract].record(traits, is_breach=outcome.breach is not None)
        return outcome, meter.spent

    def _play(self, start: Case, menu: Menu, workload: Workload, meter: Meter) -> Outcome:
        return play(self._choose, self._executor, self._profile, start, menu, workload, meter)

    def _steered_start(self, contract: Contract, shape: Shape) -> tuple[Case, Menu, Traits]:
        for _ in range(_DRAWS_PER_CASE_MAX):
            start = self._start(contract, shape)
            draw_menu = MOVES[contract].draw_menu
            menu = draw_menu(self._choose, self._profile, contract, start.config, shape)
            traits = traits_of(start.config, menu)
            if self._steering[contract].accepts(self._choose, traits):
                break
        return start, menu, traits

    def _start(self, contract: Contract, shape: Shape) -> Case:
        """Return a kept case to extend, or an empty one."""
        may_extend = shape == SMALL and sometimes(self._choose, _CASES_PER_EXTENDED_CASE)
        if may_extend and (kept := [case for case in self._kept if case.contract == contract]):
            return pick(self._choose, kept)
        return Case(contract, draw_config(self._choose, self._profile, contract, shape), ())
