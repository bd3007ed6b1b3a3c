"""One job's share of a search. It runs in a child process, and reports by message."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import combinations

from kvproof.harness.cases.case import Case, Contract, Driver, Outcome
from kvproof.harness.cases.profile import Profile
from kvproof.harness.cases.results import Bounds, Known, Reached, no_counts
from kvproof.harness.execution.adapter_check import self_check
from kvproof.harness.execution.executor import Executor
from kvproof.harness.execution.single_case import QUICK_SECONDS, fuel_for
from kvproof.harness.isolation.guard import PATIENCE_SECONDS, Guard
from kvproof.harness.isolation.journal import Journal
from kvproof.harness.isolation.watchdog import Send
from kvproof.harness.search.exhaustive import DEPTH_DEFAULT, Exhaustive
from kvproof.harness.search.scale_cases import scale_cases
from kvproof.harness.search.swarm import swarm
from kvproof.reference.target import Rules, Target, UsageError

_OPS_BEFORE_SCALE = 3000
_OPS_BETWEEN_SCALE = 300
_FUELLED_CASES = 200
_REPORT_SECONDS = 0.1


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
    patience: float = PATIENCE_SECONDS


@dataclass
class Tally:
    """A searcher's totals so far."""

    ops: int = 0
    cases: int = 0
    seconds: float = 0.0
    reached: Reached = field(default_factory=no_counts)
    breaches: Counter[tuple[str, str]] = field(default_factory=Counter)
    known: Counter[Known] = field(default_factory=Counter)
    bounds: list[Bounds] = field(default_factory=list)
    scale_cases_left: int = 0

    def has_spent(self, search: Search) -> bool:
        """Say whether the budget is used up."""
        ops = max(self.ops, self.cases)  # A case that fails at once must cost something.
        if search.ops and ops >= search.ops:
            return True
        return search.seconds is not None and self.seconds >= search.seconds


@dataclass(frozen=True)
class Suspect:
    """A failure that has yet to be confirmed and shrunk."""

    outcome: Outcome
    seconds: float
    follows_cut: bool = False  # An earlier call was cut short, which may have damaged the process.


@dataclass(frozen=True)
class Searcher:
    """The work of one child. It sends a `Profile`, and then each `Tally` and `Suspect`."""

    target: Target
    search: Search  # With this searcher's own budget.
    job: int
    restarts: int = 0
    known: Callable[[Outcome], Known | None] = lambda outcome: None

    @property
    def seed(self) -> str:
        """No two searchers have the same one, on this machine or on another shard."""
        return f"{self.search.seed}/{self.search.shard[0]}/{self.job}/{self.restarts}"

    def __call__(self, journal: Journal, send: Send) -> None:
        """Search until the budget is spent."""
        guard = Guard(self.search.patience, pulse=journal.pulse)
        executor = Executor(self.target, guard, journal)
        profile = self._narrowed(self_check(executor))
        send(replace(profile, rules=Rules()))  # Rules may hold lambdas, which do not pickle.
        tally = Tally()
        with guard:  # Imports can be slow, and the timer shows the watchdog that all is well.
            outcomes = self._outcomes(executor, profile, tally)
        guard.patience = min(QUICK_SECONDS, self.search.patience)
        reporter = _Reporter(tally, profile, self.known, send)
        fuelled_cases_left = 0
        for outcome in outcomes:
            reporter.add(outcome)
            # A hang that was met once will be met again, and fuel stops it far sooner.
            fuelled_cases_left = _FUELLED_CASES if outcome.is_hang else fuelled_cases_left - 1
            if fuelled_cases_left <= 0:
                guard.fuel = None
            elif guard.fuel is None:
                guard.fuel = fuel_for(outcome.case)
            if tally.has_spent(self.search):
                break
        reporter.send_tally()

    def _narrowed(self, profile: Profile) -> Profile:
        contract = self.search.contract
        if contract is None:
            return profile
        if contract not in profile.contracts:
            raise UsageError(
                f"the target has no {contract} contract; it has: {', '.join(profile.contracts)}"
            )
        return replace(profile, contracts=(contract,))

    def _outcomes(self, executor: Executor, profile: Profile, tally: Tally) -> Iterator[Outcome]:
        if self.search.driver == "exhaustive":
            exhaustive = Exhaustive(executor, profile, self.search.depth or DEPTH_DEFAULT)
            tally.bounds = exhaustive.bounds
            return exhaustive.outcomes()
        if self.search.driver == "hypothesis":
            from kvproof.harness.search.machines import machines  # Hypothesis is slow to import.

            drawn = machines(executor, profile, self.seed)
        else:
            drawn = swarm(executor, profile, self.seed)
        return self._with_scale(drawn, executor, profile, tally)

    def _with_scale(
        self, drawn: Iterator[Outcome], executor: Executor, profile: Profile, tally: Tally
    ) -> Iterator[Outcome]:
        """Scale cases are slow, so they wait until the small ones have had a first go."""
        own_cases = scale_cases(profile)[self.job :: self.search.jobs]
        tally.scale_cases_left = len(own_cases)
        ops_to_wait = _OPS_BEFORE_SCALE
        for case in own_cases:
            while ops_to_wait > 0:
                outcome = next(drawn)
                ops_to_wait -= max(outcome.executed, 1)
                yield outcome
            ops_to_wait = _OPS_BETWEEN_SCALE
            outcome = self._run_with_full_patience(executor, case)
            tally.scale_cases_left -= 1
            yield outcome
        yield from drawn

    def _run_with_full_patience(self, executor: Executor, case: Case) -> Outcome:
        guard = executor.guard
        usual_patience = guard.patience
        guard.patience, guard.fuel = self.search.patience, None
        outcome = executor.run(case)
        guard.patience = usual_patience
        return outcome


class _Reporter:
    """Adds outcomes to a tally, and sends the parent what it needs to hear."""

    def __init__(
        self, tally: Tally, profile: Profile, known: Callable[[Outcome], Known | None], send: Send
    ) -> None:
        self._tally = tally
        self._known = known
        self._send = send
        self._features = set(profile.features())
        self._mixes: Counter[frozenset[str]] = Counter()  # Cases by their features, until sent.
        self._started = time.monotonic()
        self._sent_at = 0.0
        self._has_cut_a_call = False

    def add(self, outcome: Outcome) -> None:
        tally = self._tally
        tally.ops += outcome.executed
        tally.cases += 1
        tally.seconds = time.monotonic() - self._started
        tally.reached[outcome.case.contract].update(outcome.reached)
        if outcome.case.contract == "cache":
            self._mixes[frozenset(self._features.intersection(outcome.reached))] += 1
        if self._is_worth_sending(outcome):
            self.send_tally()
            self._send(Suspect(outcome, tally.seconds, self._has_cut_a_call))
        elif tally.seconds - self._sent_at > _REPORT_SECONDS:
            self.send_tally()
        if outcome.is_hang:
            self._has_cut_a_call = True

    def send_tally(self) -> None:
        for mix, cases in self._mixes.items():
            for one, other in combinations(sorted(mix), 2):
                self._tally.reached["cache"][f"pair:{one}+{other}"] += cases
        self._mixes.clear()
        self._sent_at = self._tally.seconds
        self._send(self._tally)

    def _is_worth_sending(self, outcome: Outcome) -> bool:
        """One bug can fail every case, so only its 1st, 2nd, 4th, 8th ... are sent."""
        if outcome.breach is None:
            return False
        if known := self._known(outcome):
            self._tally.known[known] += 1
            return False
        kind = outcome.breach.kind()
        self._tally.breaches[kind] += 1
        return self._tally.breaches[kind].bit_count() == 1  # A power of two.
