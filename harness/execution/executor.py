"""The one executor. Every driver, the shrinker and replay run their ops through it."""

from collections import Counter
from collections.abc import Callable

from kvproof.harness.cases.case import SKIPPED, Breach, Case, Contract, Outcome
from kvproof.harness.cases.configs import with_every_option
from kvproof.harness.cases.ops import Op
from kvproof.harness.cases.violation import Violation
from kvproof.harness.execution.cache_run import CacheRun
from kvproof.harness.execution.scheduler_run import SchedulerRun
from kvproof.harness.execution.tree_run import TreeRun
from kvproof.harness.isolation.guard import Guard
from kvproof.harness.isolation.journal import Journal
from kvproof.reference.target import Target
from kvproof.reference.vocabulary import Config

Run = TreeRun | CacheRun | SchedulerRun
RUNS: dict[Contract, Callable[..., Run]] = {
    "tree": TreeRun,
    "cache": CacheRun,
    "scheduler": SchedulerRun,
}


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
        self.run: Run | None = None
        self._contract = contract
        self._config = config
        self._guard = guard
        self._journal = journal
        self._ops: list[Op] = []
        self._notes: list[str] = []
        if journal:
            journal.begin(contract, config)
        try:
            with guard:
                build, rules = getattr(target, contract), target.rules
                self.run = RUNS[contract](build, rules, with_every_option(config, rules), guard)
        except Violation as violation:
            self.breach = Breach.of(violation, None)

    def apply(self, op: Op) -> str:
        if self.breach or not self.run:
            return SKIPPED
        self._ops.append(op)
        if self._journal:
            self._journal.record(op)
        try:
            with self._guard:
                self._notes.append(self.run.apply(op))
        except Violation as violation:
            self._notes.append("")
            self.breach = Breach.of(violation, len(self._ops) - 1)
        return self._notes[-1]

    def finish(self) -> Outcome:
        if not self.breach and self.run:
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
        case = Case(self._contract, self._config, tuple(self._ops))
        reached = +self.run.reached if self.run else Counter()
        undeclared = sorted(self.run.undeclared) if isinstance(self.run, CacheRun) else ()
        return Outcome(case, self.breach, self._notes, reached, tuple(undeclared))


class Executor:
    def __init__(
        self, target: Target, guard: Guard | None = None, journal: Journal | None = None
    ) -> None:
        self.target = target
        self.guard = guard or Guard()
        self._journal = journal

    def start(self, contract: Contract, config: Config) -> Execution:
        return Execution(self.target, contract, config, self.guard, self._journal)

    def run(self, case: Case) -> Outcome:
        with self.guard:
            execution = self.start(case.contract, case.config)
            for op in case.ops:
                execution.apply(op)
            return execution.finish()
