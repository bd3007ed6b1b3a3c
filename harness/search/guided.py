"""A swarm search that also mutates the cases which reach rare branches of the target's code."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

from kvproof.harness.cases.case import Case, Outcome
from kvproof.harness.cases.ops import Op
from kvproof.harness.cases.profile import Profile
from kvproof.harness.execution.executor import Executor
from kvproof.harness.search import mutations
from kvproof.harness.search.choices import Choose, pick, sometimes
from kvproof.harness.search.corpus import Aim, Corpus
from kvproof.harness.search.coverage import Probes
from kvproof.harness.search.effort import Meter, effort_of
from kvproof.harness.search.moves import Moves
from kvproof.harness.search.small_cases import draw_small_workload
from kvproof.harness.search.swarm import MOVES, play, swarm
from kvproof.harness.search.workloads import Workload, by_weight, read_back
from kvproof.reference.target import UsageError

_CASES_BEFORE_MUTANTS = 16
_CASES_BETWEEN_LOOKS_AT_THE_STORE = 64
_INSERTED_OPS_MAX = 4
_OPS_AFTER_THE_AIM = (4, 8, 16)
_OPS_OF_A_MUTANT_MAX = 120


class Guide(Protocol):
    """What a guided search is told from outside. Files go by their real paths."""

    def is_probed(self, file: str) -> bool:
        """Say whether a file's branches are to guide the search."""

    def changed_in(self, file: str) -> frozenset[int]:
        """Return the lines of a file that are to be favoured."""

    def new_in_store(self) -> list[Case]:
        """Return the cases that others have stored since the last call."""

    def store(self, case: Case) -> None:
        """Keep a case for others, or raise `UsageError`."""


@dataclass
class GuidedTotals:
    """What a guided search has done so far."""

    replayed: int = 0
    unfit: int = 0  # Stored cases that the target cannot run.
    stored: int = 0
    unsaved: str = ""  # Why a case could not be stored.
    has_drawn: bool = False
    points: int = 0
    changed_lines_run: dict[str, set[int]] = field(default_factory=dict)  # For each such file.


class GuidedSearch:
    """Runs the stored cases, and then drawn cases and mutants in turn."""

    def __init__(self, executor: Executor, profile: Profile, seed: str, guide: Guide) -> None:
        self._probes = Probes(guide.is_probed)
        self._totals = GuidedTotals()
        self._executor = executor
        self._profile = profile
        self._guide = guide
        self._drawn = swarm(executor, profile, seed)
        self._random = random.Random(f"{seed}/mutants").random
        self._corpus = Corpus(guide.changed_in)
        self._effort_owed_to_mutants = 0.0
        self._next_retirement_at = _CASES_BEFORE_MUTANTS

    def outcomes(self) -> Iterator[Outcome]:
        """Yield outcomes for ever."""
        while True:
            yield from self._stored_cases()
            self._totals.has_drawn = True
            for _ in range(_CASES_BETWEEN_LOOKS_AT_THE_STORE):
                outcome, is_first = self._measured(self._new_case)
                if is_first:
                    self._store(outcome.case)
                yield outcome

    def totals(self) -> GuidedTotals:
        """Return the totals, with all that has run, in scale cases too."""
        self._probes.take()
        ever, totals = self._probes.ever, self._totals
        totals.points = sum(map(len, ever.values()))
        for file, points in ever.items():
            if changed := self._guide.changed_in(file):
                totals.changed_lines_run[file] = {line for line in changed if line in points}
        return totals

    def _store(self, case: Case) -> None:
        try:
            self._guide.store(case)
            self._totals.stored += 1
        except UsageError as error:  # The verdict matters more than the corpus.
            self._totals.unsaved = self._totals.unsaved or str(error)

    def _stored_cases(self) -> Iterator[Outcome]:
        """A run may be too short for them all, so each seed takes them in another order."""
        for stored in sorted(self._guide.new_in_store(), key=lambda _: self._random()):
            case = mutations.with_drawn_options_only(stored, self._profile.rules)
            if self._profile.lacks(case):
                self._totals.unfit += 1
                continue
            self._totals.replayed += 1
            outcome, _ = self._measured(partial(self._executor.run, case))
            yield outcome

    def _measured(self, run: Callable[[], Outcome]) -> tuple[Outcome, bool]:
        """Return a case's outcome, and whether it was the first to reach some point."""
        self._probes.take()  # A scale case may have run since the last of these.
        outcome = run()
        is_first = self._corpus.add(outcome, self._probes.take())
        if self._corpus.cases_seen >= self._next_retirement_at:
            self._next_retirement_at *= 2
            self._probes.retire(self._corpus.drop_common_points())
        return outcome, is_first

    def _new_case(self) -> Outcome:
        is_due = self._effort_owed_to_mutants > 0
        if is_due and (aim := self._corpus.draw_aim(self._choose)):
            return self._mutant(aim)
        outcome = next(self._drawn)
        if self._corpus.cases_seen >= _CASES_BEFORE_MUTANTS:
            self._effort_owed_to_mutants += effort_of(outcome.case, outcome.notes)
        return outcome

    def _choose(self, count: int) -> int:
        return int(self._random() * count)

    # The mutants.

    def _mutant(self, aim: Aim) -> Outcome:
        case = aim.kept.case
        if sometimes(self._choose):
            case = mutations.with_other_config(self._choose, case, self._profile)
        ways = (
            self._extended,
            self._extended,
            self._redrawn,
            self._redrawn,
            self._interrupted,
            self._rearranged,
        )
        start, workload = pick(self._choose, ways)(case, aim)
        menu = MOVES[case.contract].draw_menu(
            self._choose, self._profile, case.contract, case.config
        )
        meter = Meter(case.contract, case.config)
        outcome = play(self._choose, self._executor, self._profile, start, menu, workload, meter)
        self._effort_owed_to_mutants -= meter.spent
        return outcome

    def _extended(self, case: Case, aim: Aim) -> tuple[Case, Workload]:
        """Cut it just as it reaches the point, and go on in another way."""

        def workload(choose: Choose, moves: Moves[Any]) -> Iterator[Op]:
            for op in case.ops[:_OPS_OF_A_MUTANT_MAX]:
                yield op
                if self._probes.has_run(aim.file, aim.point):
                    break
            yield from by_weight(choose, moves, pick(choose, _OPS_AFTER_THE_AIM))
            if sometimes(choose) and not moves.run.is_over:
                yield from read_back(choose, moves)

        return replace(case, ops=()), workload

    def _redrawn(self, case: Case, aim: Aim) -> tuple[Case, Workload]:
        """Keep only its config."""
        start = replace(case, ops=())
        return start, draw_small_workload(self._choose, start)

    def _interrupted(self, case: Case, aim: Aim) -> tuple[Case, Workload]:
        """Draw a few ops somewhere in its middle."""
        at = self._choose(len(case.ops) + 1)
        head = case.ops[:at]

        def workload(choose: Choose, moves: Moves[Any]) -> Iterator[Op]:
            yield from by_weight(choose, moves, 1 + choose(_INSERTED_OPS_MAX))
            yield from mutations.with_new_names(case.ops[at:], after=head)

        return replace(case, ops=head), workload

    def _rearranged(self, case: Case, aim: Aim) -> tuple[Case, Workload]:
        """Cut, reorder or splice its ops."""
        mutant = replace(case, ops=self._rearranged_ops(case)[:_OPS_OF_A_MUTANT_MAX])
        if self._profile.lacks(mutant):  # The other case's ops may not suit this config.
            return case, _no_more_ops
        return mutant, _no_more_ops

    def _rearranged_ops(self, case: Case) -> mutations.Ops:
        choose = self._choose
        other = self._corpus.draw_aim(choose)
        if other and other.kept.case.contract == case.contract and sometimes(choose, 3):
            return mutations.spliced(choose, case.ops, other.kept.case.ops)
        rearrange = pick(choose, (mutations.cut, mutations.reordered))
        return rearrange(choose, case.ops)


def _no_more_ops(choose: Choose, moves: Moves[Any]) -> Iterator[Op]:
    yield from ()
