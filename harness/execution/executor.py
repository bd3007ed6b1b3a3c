"""The one executor. Every driver, the shrinker and replay run their ops through it."""

from collections import Counter

from kvproof.harness.cases.case import SKIPPED, Breach, Case, Contract, Outcome
from kvproof.harness.cases.configs import with_every_option
from kvproof.harness.cases.ops import Op
from kvproof.harness.cases.violation import Violation
from kvproof.harness.execution.cache_run import CacheRun
from kvproof.harness.execution.run import Run
from kvproof.harness.execution.scheduler_run import SchedulerRun
from kvproof.harness.execution.tree_run import TreeRun
from kvproof.harness.isolation.guard import Guard
from kvproof.harness.isolation.journal import Journal
from kvproof.reference.target import Target
from kvproof.reference.vocabulary import Config

RUNS: dict[Contract, type[Run]] = {"tree": TreeRun, "cache": CacheRun, "scheduler": SchedulerRun}


class Execution:
    """One case on a fresh instance. It stops at the first violation, and keeps it as `breach`."""

    def __init__(
        self,
        target: Target,
        contract: Contract,
        config: Config,
        guard: Guard,
        journal: Journal | None,
    ) -> None:
        self.breach: Breach | None = None
        self.run: Run | None = None  # None if the instance could not be built.
        self._contract = contract
        self._config = config
        self._guard = guard
        self._journal = journal
        self._ops: list[Op] = []
        self._notes: list[str] = []
        if journal:
            journal.begin(contract, config)
        factory, rules = getattr(target, contract), target.rules
        try:
            with guard:
                self.run = RUNS[contract](factory, rules, with_every_option(config, rules), guard)
        except Violation as violation:
            self.breach = Breach.of(violation, None)

    def apply(self, op: Op) -> str:
        """Add an op to the case, run it and return its note. After a breach, do nothing."""
        if self.breach or not self.run:
            return SKIPPED
        self._ops.append(op)
        if self._journal:
            self._journal.record(op)
        try:
            with self._guard:
                note = self.run.apply(op)
        except Violation as violation:
            note = ""
            self.breach = Breach.of(violation, op_index=len(self._ops) - 1)
        self._notes.append(note)
        return note

    def finish(self) -> Outcome:
        """Do what ends every case, such as releasing and clearing all, and return the outcome."""
        if self.run and not self.breach:
            if self._journal:
                self._journal.finishing()
            ending: list[Op] = []
            try:
                with self._guard:
                    self.run.finish(ending.append)
            except Violation as violation:
                self.breach = Breach.of(violation, None, tuple(ending))
        return self.outcome()

    def outcome(self) -> Outcome:
        """Return what the case has given so far."""
        case = Case(self._contract, self._config, tuple(self._ops))
        if self.run is None:
            return Outcome(case, self.breach, self._notes)
        reached = Counter({name: count for name, count in self.run.reached.items() if count > 0})
        return Outcome(case, self.breach, self._notes, reached, tuple(sorted(self.run.undeclared)))


class Executor:
    """Runs cases on one target, each on a new instance."""

    def __init__(
        self, target: Target, guard: Guard | None = None, journal: Journal | None = None
    ) -> None:
        self.target = target
        self.guard = guard or Guard()
        self.journal = journal

    def start(self, contract: Contract, config: Config) -> Execution:
        """Begin a case whose ops are yet to be chosen."""
        return Execution(self.target, contract, config, self.guard, self.journal)

    def run(self, case: Case) -> Outcome:
        """Run a whole case."""
        with self.guard:
            execution = self.start(case.contract, case.config)
            for op in case.ops:
                execution.apply(op)
            return execution.finish()
