"""One job's share of a search. It runs in a child process, and reports by message."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, combinations
from pathlib import Path
from typing import Literal

from kvproof.harness.cases.case import Contract, Driver, Outcome
from kvproof.harness.cases.pins import Pins
from kvproof.harness.cases.profile import Profile
from kvproof.harness.cases.results import Bounds, Known, Reached, no_counts
from kvproof.harness.execution.adapter_check import self_check
from kvproof.harness.execution.executor import Executor
from kvproof.harness.isolation.guard import PATIENCE_SECONDS, Guard
from kvproof.harness.isolation.journal import Journal
from kvproof.harness.isolation.recorder import Recorder
from kvproof.harness.isolation.watchdog import Send
from kvproof.harness.search.exhaustive import DEPTH_DEFAULT, Exhaustive
from kvproof.harness.search.guided import Guide, GuidedSearch, GuidedTotals
from kvproof.harness.search.pacing import ScalePacer
from kvproof.harness.search.scale_cases import scale_cases
from kvproof.harness.search.suspects import Lead, Sieve, Suspect
from kvproof.harness.search.swarm import swarm
from kvproof.reference.target import Rules, Target, UsageError

_FUELLED_CASES = 200
_OPS_BETWEEN_TALLIES = 500
_SECONDS_BETWEEN_TALLIES = 1.0

Accept = Callable[[Outcome], Known | None]
"""Returns the baseline's reason to accept an outcome's breach, if it has one."""


@dataclass(frozen=True)
class Search:
    """How to search, and for how long. `seconds`, `ops` and `depth` are its budget."""

    seed: int
    driver: Driver = "swarm"
    seconds: float | None = None
    ops: int | None = None
    depth: int | None = None
    contract: Contract | None = None
    jobs: int = 1
    shard: tuple[int, int] = (1, 1)
    fail_fast: bool = False
    shrinks: bool = True  # A benchmark needs a failure only confirmed.
    patience: float = PATIENCE_SECONDS
    pins: Pins = field(default_factory=Pins)
    # For the guided driver: a folder of cases to build on, and a git revision.
    corpus: Path | None = None
    changed: str | None = None
    # A pytest suite splits a search into several tests.
    salt: str = ""
    only: Literal["drawn cases", "scale cases"] | None = None
    examples: int | None = None  # Of each state machine.
    ops_enough: int | None = None  # After these, it ends once it has reached all that a pass needs.

    def has_an_end(self) -> bool:
        """Say whether it has a budget, or only so many cases."""
        limits = (self.seconds, self.ops, self.depth, self.examples)
        return any(limits) or self.only == "scale cases"


@dataclass
class Tally:
    """A searcher's totals so far."""

    ops: int = 0
    cases: int = 0
    seconds: float = 0.0
    reached: Reached = field(default_factory=no_counts)
    breaches: Counter[Lead] = field(default_factory=Counter)
    known: Counter[Known] = field(default_factory=Counter)
    bounds: list[Bounds] = field(default_factory=list)
    slow_milliseconds: Counter[str] = field(default_factory=Counter)
    scale_cases_begun: int = 0
    scale_cases_left: int = 0
    guided: GuidedTotals | None = None

    def has_spent(self, search: Search) -> bool:
        """Say whether the budget is used up."""
        ops = max(self.ops, self.cases)  # A case that fails at once must cost something.
        if search.ops and ops >= search.ops:
            return True
        return search.seconds is not None and self.seconds >= search.seconds


@dataclass(frozen=True)
class Searcher:
    """The work of one child. It sends a `Profile`, and then each `Tally` and `Suspect`."""

    target: Target
    search: Search  # With this searcher's own budget.
    job: int
    restarts: int = 0
    known: Accept = lambda outcome: None  # By the entries that need no shrinking.
    may_be_known: Accept = lambda outcome: None  # By any entry, if its cause turns out to fit.
    slow_calls: frozenset[str] = frozenset()  # They ran out of fuel, and yet they return.
    scale_cases_begun: int = 0  # By the searchers that it follows.
    recorder: Recorder | None = None
    guide: Guide | None = None

    @property
    def seed(self) -> str:
        """No two searchers have the same one, on this machine or on another shard."""
        search = self.search
        return f"{search.seed}/{search.shard[0]}/{self.job}/{self.restarts}{search.salt}"

    def __call__(self, journal: Journal, send: Send) -> None:
        """Search until the budget is spent."""
        born = time.monotonic()
        with Guard(self.search.patience, pulse=journal.pulse, recorder=self.recorder) as guard:
            executor = Executor(self.target, guard, journal)
            profile = self._narrowed(self_check(executor))
            send(replace(profile, rules=Rules()))  # Rules may hold lambdas, which do not pickle.
            guard.unfuelled |= self.slow_calls
            guard.slow_milliseconds.clear()
            reporter = _Reporter(self, profile, guard, send)
            outcomes = self._outcomes(executor, profile, reporter)
            # Starting over is part of the search, or a target that keeps dying would never end it.
            reporter.start_clock(born if self.restarts else time.monotonic())
            self._spend_budget(outcomes, executor, reporter)
            reporter.send_tally()

    def _spend_budget(
        self, outcomes: Iterator[Outcome], executor: Executor, reporter: "_Reporter"
    ) -> None:
        executor.uses_fuel = executor.guard.is_fuel_late = True
        fuelled_cases_left = 0
        for outcome in outcomes:
            reporter.add(outcome)
            if reporter.is_done():
                break
            # A loop that was met once will be met again, and fuel from the start stops it sooner.
            is_loop = outcome.is_hang and not outcome.is_blocked
            fuelled_cases_left = _FUELLED_CASES if is_loop else fuelled_cases_left - 1
            executor.guard.is_fuel_late = fuelled_cases_left <= 0

    def _narrowed(self, profile: Profile) -> Profile:
        contract = self.search.contract
        if contract is None:
            return profile
        if contract not in profile.contracts:
            raise UsageError(
                f"the target has no {contract} contract; it has: {', '.join(profile.contracts)}"
            )
        return replace(profile, contracts=(contract,))

    def _outcomes(
        self, executor: Executor, profile: Profile, reporter: "_Reporter"
    ) -> Iterator[Outcome]:
        if self.search.driver == "exhaustive":
            exhaustive = Exhaustive(executor, profile, self.search.depth or DEPTH_DEFAULT)
            reporter.tally.bounds = exhaustive.bounds
            return exhaustive.outcomes()
        if self.search.driver == "hypothesis":
            from kvproof.harness.search.machines import machines  # Hypothesis is slow to import.

            drawn = machines(executor, profile, self.seed, self.search.examples)
        elif self.guide:
            reporter.guided = GuidedSearch(executor, profile, self.seed, self.guide)
            drawn = reporter.guided.outcomes()
        else:
            drawn = swarm(executor, profile, self.seed)
        if self.search.only == "drawn cases":
            return drawn
        scaled = self._with_scale(drawn, executor, profile, reporter)
        return scaled if self.search.only == "scale cases" else chain(scaled, drawn)

    def _with_scale(
        self, drawn: Iterator[Outcome], executor: Executor, profile: Profile, reporter: "_Reporter"
    ) -> Iterator[Outcome]:
        """Yield drawn cases, with each scale case when its turn comes, until the last of those."""
        tally = reporter.tally
        cases = scale_cases(profile)[self.job :: self.search.jobs][self.scale_cases_begun :]
        tally.scale_cases_left = len(cases)
        pacer = ScalePacer(executor.guard, is_by_time=not self.search.ops)
        for case in cases:
            while not self.search.only and not pacer.is_turn_of_scale():
                yield pacer.drawn(drawn)
            tally.scale_cases_begun += 1
            reporter.send_tally()  # If this case ends the process, the next must not run it again.
            outcome = pacer.scale(executor, case)
            if not outcome.is_unfinished:
                tally.scale_cases_left -= 1
            yield outcome


class _Reporter:
    """Adds outcomes to a tally, and sends the parent what it needs to hear."""

    def __init__(self, searcher: Searcher, profile: Profile, guard: Guard, send: Send) -> None:
        self.tally = Tally(slow_milliseconds=guard.slow_milliseconds)
        self.guided: GuidedSearch | None = None
        self._searcher = searcher
        self._guard = guard
        self._send = send
        self._doubts = profile.doubts
        self._sieve = Sieve()
        self._features = set(profile.features())
        self._mixes: Counter[frozenset[str]] = Counter()  # Cases by their features, until sent.
        self._started = 0.0
        self._ops_when_sent = 0
        self._seconds_when_sent = 0.0
        self._has_cut_a_call = False

    def start_clock(self, started: float) -> None:
        """Count the search's seconds from this moment, and let no call begin after the last."""
        self._started = started
        if seconds := self._searcher.search.seconds:
            self._guard.deadline = started + seconds

    def add(self, outcome: Outcome) -> None:
        tally = self.tally
        tally.ops += outcome.executed
        tally.cases += 1
        tally.seconds = time.monotonic() - self._started
        tally.reached[outcome.case.contract].update(outcome.reached)
        if outcome.case.contract == "cache":
            self._mixes[frozenset(self._features.intersection(outcome.reached))] += 1
        if suspect := self._suspect_in(outcome):
            self.send_tally()
            self._send_off_the_clock(suspect)
        elif self._is_tally_due():
            self.send_tally()
        if outcome.is_hang:
            self._has_cut_a_call = True

    def is_done(self) -> bool:
        search, tally = self._searcher.search, self.tally
        has_enough_ops = search.ops_enough is not None and tally.ops >= search.ops_enough
        return tally.has_spent(search) or (has_enough_ops and not self._doubts(tally.reached))

    def send_tally(self) -> None:
        for mix, cases in self._mixes.items():
            for one, other in combinations(sorted(mix), 2):
                self.tally.reached["cache"][f"pair:{one}+{other}"] += cases
        self._mixes.clear()
        if self.guided:
            self.tally.guided = self.guided.totals()
        self._ops_when_sent, self._seconds_when_sent = self.tally.ops, self.tally.seconds
        self._send_off_the_clock(self.tally)

    def _is_tally_due(self) -> bool:
        """What is not sent dies with the process, so one that may die soon sends more often."""
        ops_unsent = self.tally.ops - self._ops_when_sent
        seconds_unsent = self.tally.seconds - self._seconds_when_sent
        is_young = self._searcher.restarts > 0 and self.tally.ops < _OPS_BETWEEN_TALLIES
        is_stale = ops_unsent >= _OPS_BETWEEN_TALLIES or seconds_unsent >= _SECONDS_BETWEEN_TALLIES
        return is_young or is_stale

    def _send_off_the_clock(self, message: object) -> None:
        """A parent that is shrinking does not read, and the wait for it is no part of a search."""
        before = time.monotonic()
        self._send(message)
        self.start_clock(self._started + time.monotonic() - before)

    def _suspect_in(self, outcome: Outcome) -> Suspect | None:
        if outcome.breach is None:
            return None
        tally = self.tally
        if known := self._searcher.known(outcome):
            tally.known[known] += 1
            return None
        lead = Lead.of(outcome, self._searcher.may_be_known(outcome))
        tally.breaches[lead] += 1
        if not self._sieve.lets_through(lead, outcome, tally.ops):
            return None
        # A compiler that reads bytecode, such as Numba, may raise on meeting a probe.
        may_be_a_probes = self.guided is not None and lead.property == "no-crash"
        may_be_ours = self._has_cut_a_call or may_be_a_probes
        return Suspect(outcome, lead, tally.ops, tally.seconds, may_be_ours)
