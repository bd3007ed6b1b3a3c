"""The one executor. Every driver, the shrinker and replay run their ops through it."""

from kvproof.harness.cases.case import SKIPPED, Breach, Case, Contract, Outcome
from kvproof.harness.cases.configs import slots_in, with_every_option
from kvproof.harness.cases.ops import Op
from kvproof.harness.cases.violation import Violation
from kvproof.harness.execution.cache_run import CacheRun
from kvproof.harness.execution.run import Run
from kvproof.harness.execution.scheduler_run import SchedulerRun
from kvproof.harness.execution.tree_run import TreeRun
from kvproof.harness.isolation.guard import Guard, OutOfTime
from kvproof.harness.isolation.journal import Journal
from kvproof.reference.target import Target
from kvproof.reference.vocabulary import Config

RUNS: dict[Contract, type[Run]] = {"tree": TreeRun, "cache": CacheRun, "scheduler": SchedulerRun}

_LINES_FOR_ANY_CALL = 20_000
_LINES_PER_TOKEN = 100
_FUEL_MAX = 2_000_000  # Counting more lines than this would be no quicker than waiting.


def fuel_for_size(size: int) -> int:
    """Return how many lines one call may run, in a case of this many slots, ops and tokens."""
    return _LINES_FOR_ANY_CALL + _LINES_PER_TOKEN * size


class Execution:
    """One case on a fresh instance. It stops at the first violation, and keeps it as `breach`."""

    def __init__(
        self,
        target: Target,
        contract: Contract,
        config: Config,
        guard: Guard,
        journal: Journal | None,
        *,
        uses_fuel: bool = False,
    ) -> None:
        self.breach: Breach | None = None
        self.run: Run | None = None  # None if the instance could not be built.
        self._contract = contract
        self._config = config
        self._guard = guard
        self._journal = journal
        self._ops: list[Op] = []
        self._notes: list[str] = []
        self._uses_fuel = uses_fuel
        self._size = slots_in(config)
        self.is_out_of_time = False
        if journal:
            journal.begin(contract, config)
        factory, rules = getattr(target, contract), target.rules
        guard.adapter_module = getattr(getattr(factory, "func", factory), "__module__", None)
        self._refuel()
        try:
            with guard:
                self.run = RUNS[contract](factory, rules, with_every_option(config, rules), guard)
        except Violation as violation:
            self._keep(violation, None)
        except OutOfTime:
            self.is_out_of_time = True

    def apply(self, op: Op) -> str:
        """Add an op to the case, run it and return its note. After a breach, do nothing."""
        if self.breach or not self.run or self.is_out_of_time:
            return SKIPPED
        self._ops.append(op)
        if self._journal:
            self._journal.record(op)
        if self._uses_fuel:
            self._size += 1 + op.size()
            self._refuel()
        try:
            with self._guard:
                note = self.run.apply(op)
        except Violation as violation:
            note = ""
            self._keep(violation, op_index=len(self._ops) - 1)
        except OutOfTime:
            note, self.is_out_of_time = SKIPPED, True
        self._notes.append(note)
        self.run.log.end_op()
        return note

    def finish(self) -> Outcome:
        """Do what ends every case, such as releasing and clearing all, and return the outcome."""
        if self.run and not self.breach and not self.is_out_of_time:
            if self._journal:
                self._journal.finishing()
            ending: list[Op] = []
            log = self.run.log

            def doing(op: Op) -> None:
                ending.append(op)
                log.end_op()

            try:
                with self._guard:
                    self.run.finish(doing)
            except Violation as violation:
                self._keep(violation, None, tuple(ending))
            except OutOfTime:
                self.is_out_of_time = True
        return self.outcome()

    def outcome(self) -> Outcome:
        """Return what the case has given so far."""
        outcome = Outcome(self._case(), self.breach, self._notes, is_unfinished=self.is_out_of_time)
        if self.run:
            outcome.reached = +self.run.reached  # Without the counts that are 0.
            outcome.undeclared = tuple(sorted(self.run.undeclared))
            if self.breach:
                outcome.details = self.run.log.details()
        return outcome

    def _case(self) -> Case:
        return Case(self._contract, self._config, tuple(self._ops))

    def _keep(
        self, violation: Violation, op_index: int | None, ending: tuple[Op, ...] = ()
    ) -> None:
        self.breach = Breach.of(violation, op_index, ending, self._case())

    def _refuel(self) -> None:
        if self._uses_fuel:
            fuel = fuel_for_size(self._size)
            self._guard.fuel = fuel if fuel <= _FUEL_MAX else None


class Executor:
    """Runs cases on one target, each on a new instance."""

    def __init__(
        self, target: Target, guard: Guard | None = None, journal: Journal | None = None
    ) -> None:
        self.target = target
        self.guard = guard or Guard()
        self.journal = journal
        self.uses_fuel = False  # Whether each case gives the guard fuel, by its own size so far.

    def start(self, contract: Contract, config: Config) -> Execution:
        """Begin a case whose ops are yet to be chosen."""
        return Execution(
            self.target, contract, config, self.guard, self.journal, uses_fuel=self.uses_fuel
        )

    def run(self, case: Case, *, with_ending: bool = True) -> Outcome:
        """Run a case's ops, and then what ends every case."""
        with self.guard:
            execution = self.start(case.contract, case.config)
            for op in case.ops:
                execution.apply(op)
            return execution.finish() if with_ending else execution.outcome()
