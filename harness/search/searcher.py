"""One worker's share of a search. It runs in a child process, and reports by message."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import combinations
from math import inf

from kvproof.harness.cases.case import Contract, Driver, Outcome
from kvproof.harness.cases.profile import Profile
from kvproof.harness.cases.results import Bounds, Known
from kvproof.harness.execution.adapter_check import self_check
from kvproof.harness.execution.executor import Executor
from kvproof.harness.execution.single_case import fuel_for
from kvproof.harness.isolation.guard import PATIENCE_SECONDS, Guard
from kvproof.harness.isolation.journal import Journal
from kvproof.harness.isolation.watchdog import Send
from kvproof.harness.search.exhaustive import DEPTH_DEFAULT, Exhaustive
from kvproof.harness.search.scale_cases import scale_cases
from kvproof.harness.search.swarm import swarm
from kvproof.harness.search.triage import QUICK_SECONDS, is_hang
from kvproof.reference.target import Target, UsageError

_OPS_BEFORE_SCALE = 3000
_OPS_BETWEEN_SCALE = 300
_FUELLED_CASES = 200
_REPORT_SECONDS = 0.1


@dataclass(frozen=True)
class Search:
    """With no budget given, a search takes `SECONDS_DEFAULT`, and ends soon after a finding."""

    seed: int
    driver: Driver = "swarm"
    seconds: float | None = None
    ops: int | None = None
    depth: int | None = None
    contract: Contract | None = None
    jobs: int = 1
    shard: tuple[int, int] = (1, 1)
    fail_fast: bool = False
    patience: float = PATIENCE_SECONDS


@dataclass
class Tally:
    ops: int = 0
    cases: int = 0
    seconds: float = 0.0
    reached: Counter[str] = field(default_factory=Counter)
    breaches: Counter[tuple[str, str]] = field(default_factory=Counter)
    known: Counter[Known] = field(default_factory=Counter)
    bounds: list[Bounds] = field(default_factory=list)
    scale_cases_left: int = 0


@dataclass(frozen=True)
class Suspect:
    outcome: Outcome
    seconds: float
    follows_cut: bool = False  # An earlier call was cut short, which may have damaged the process.


@dataclass(frozen=True)
class Searcher:
    target: Target
    search: Search  # With this worker's own budget.
    job: int
    restarts: int = 0
    known: Callable[[Outcome], Known | None] = lambda outcome: None

    @property
    def seed(self) -> str:
        """No two workers have the same one, on this machine or on another shard."""
        return f"{self.search.seed}/{self.search.shard[0]}/{self.job}/{self.restarts}"

    def __call__(self, journal: Journal, send: Send) -> None:
        search = self.search
        guard = Guard(search.patience, pulse=journal.pulse)
        executor = Executor(self.target, guard, journal)
        profile = self_check(executor, journal)
        if search.contract:
            if search.contract not in profile.contracts:
                raise UsageError(
                    f"the target has no {search.contract} contract; it has:"
                    f" {', '.join(profile.contracts)}"
                )
            profile = replace(profile, contracts=(search.contract,))
        send(profile)
        tally = Tally()
        with guard:  # Imports can be slow, and the timer shows the watchdog that all is well.
            outcomes = self._outcomes(executor, profile, tally)
        guard.patience = min(QUICK_SECONDS, search.patience)
        features = set(profile.features())
        mixes: Counter[frozenset[str]] = Counter()
        started = time.monotonic()
        reported, fuelled, has_cut = 0.0, 0, False
        for outcome in outcomes:
            tally.ops += outcome.executed
            tally.cases += 1
            tally.seconds = time.monotonic() - started
            tally.reached.update(outcome.reached)
            mixes[frozenset(features.intersection(outcome.reached))] += 1
            is_suspect = self._is_worth_sending(outcome, tally)
            if is_suspect or tally.seconds - reported > _REPORT_SECONDS:
                reported = tally.seconds
                _report(tally, mixes, send)
            if is_suspect:
                send(Suspect(outcome, tally.seconds, has_cut))
            has_cut |= is_hang(outcome)
            # A hang that was met once will be met again, and fuel stops it far sooner.
            fuelled = _FUELLED_CASES if is_hang(outcome) else fuelled - 1
            guard.fuel = (guard.fuel or fuel_for(outcome.case)) if fuelled > 0 else None
            spent = max(tally.ops, tally.cases)  # A case that fails at once must cost something.
            if spent >= (search.ops or inf) or tally.seconds >= (search.seconds or inf):
                break
        _report(tally, mixes, send)

    def _outcomes(self, executor: Executor, profile: Profile, tally: Tally) -> Iterator[Outcome]:
        if self.search.driver == "exhaustive":
            exhaustive = Exhaustive(executor, profile, self.search.depth or DEPTH_DEFAULT)
            tally.bounds = exhaustive.bounds
            return exhaustive.outcomes()
        if self.search.driver == "hypothesis":
            from kvproof.harness.search.machines import machines

            drawn = machines(executor, profile, self.seed)
        else:
            drawn = swarm(executor, profile, self.seed)
        return self._with_scale(drawn, executor, profile, tally)

    def _with_scale(
        self, drawn: Iterator[Outcome], executor: Executor, profile: Profile, tally: Tally
    ) -> Iterator[Outcome]:
        """Scale cases are slow, so they wait until the small ones have had a first go."""
        wait = _OPS_BEFORE_SCALE
        cases = scale_cases(profile)[self.job :: self.search.jobs]
        tally.scale_cases_left = len(cases)
        for case in cases:
            while wait > 0:
                outcome = next(drawn)
                wait -= max(outcome.executed, 1)
                yield outcome
            wait = _OPS_BETWEEN_SCALE
            guard, quick = executor.guard, executor.guard.patience
            guard.patience, guard.fuel = self.search.patience, None
            outcome = executor.run(case)
            guard.patience = quick
            tally.scale_cases_left -= 1
            yield outcome
        yield from drawn

    def _is_worth_sending(self, outcome: Outcome, tally: Tally) -> bool:
        """One bug can fail every case, so only its 1st, 2nd, 4th, ... are sent."""
        if outcome.breach is None:
            return False
        if known := self.known(outcome):
            tally.known[known] += 1
            return False
        tally.breaches[outcome.breach.kind()] += 1
        return tally.breaches[outcome.breach.kind()].bit_count() == 1


def _report(tally: Tally, mixes: Counter[frozenset[str]], send: Send) -> None:
    for mix, cases in mixes.items():
        for pair in combinations(sorted(mix), 2):
            tally.reached[f"pair:{pair[0]}+{pair[1]}"] += cases
    mixes.clear()
    send(tally)
