"""Confirm a failure in a new process, and shrink it."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

from kvproof.harness.cases.case import Case, Outcome
from kvproof.harness.cases.configs import slots_in
from kvproof.harness.cases.profile import Profile
from kvproof.harness.execution.executor import Executor
from kvproof.harness.execution.single_case import outcome_of, run_guarded, run_isolated, size_of
from kvproof.harness.isolation.guard import Guard
from kvproof.harness.isolation.journal import Journal
from kvproof.harness.isolation.watchdog import Death, Send, messages_from
from kvproof.harness.search.plainer import plainer_cases
from kvproof.harness.search.shrink import Attempt, shrink, smallest, without_one_op
from kvproof.harness.search.suspects import Lead
from kvproof.reference.target import Target

_SHRINKING_SECONDS_MAX = 30
_LAST_DELETIONS_SECONDS_MAX = 5
_STEPS_OF_A_LONG_ENDING = 4
_SECONDS_TO_RECOGNISE_A_HANG = 0.3  # It only guides shrinking. The result gets the full patience.
# A call whose cost grows with the square of the pool or of a prompt is slow, and yet returns.
_SIZE_OF_A_LARGE_CASE = 1000
_LARGE_CASE_PATIENCE_FACTOR = 12


class Remark(Enum):
    """What a triage can say, beside giving a smaller case."""

    DOES_NOT_REPLAY = auto()
    ONLY_SLOW = auto()  # The call was cut short, but it returns when it is left alone.
    OUT_OF_TIME = auto()  # The last case is not the smallest.


Evidence = Iterator[Outcome | Remark]
"""Ever smaller cases that fail, of which the last stands, with any remarks among them."""

Run = Callable[[Case], Outcome]


@dataclass(frozen=True)
class Triage:
    """Confirms and shrinks the failures of one target."""

    target: Target
    profile: Profile | None  # None if the target died before it could say.
    patience: float
    is_known: Callable[[Outcome], object] = lambda outcome: False
    may_be_known: Callable[[Outcome], object] = lambda outcome: False  # Whatever its cause.
    may_fork: bool = True  # If not, a target that stalls or crashes takes this process with it.

    def of(self, suspect: Outcome) -> Evidence:
        """Follow up a failure that its process survived."""
        return self._hang(suspect) if suspect.is_hang else self._failure(suspect)

    def after_death(self, suspect: Outcome) -> Evidence:
        """Follow up a failure with a process for each try, since it has already ended one."""
        if suspect.is_hang:
            yield from self._hang(suspect)
        elif self._is_same_property(self._run_alone(suspect.case), suspect):
            yield suspect
            yield from self._shrunk(suspect, self._run_alone, self._run_alone)
        else:
            yield Remark.DOES_NOT_REPLAY

    # Hangs.

    def _hang(self, suspect: Outcome) -> Evidence:
        """Shrink on fuel or with short waits, and believe only what outlasts the full patience."""
        shrunk = self._shrunk_hang(suspect)
        outcome = self._run_alone(shrunk.case)
        if not outcome.is_hang and shrunk.case != suspect.case:
            outcome = self._run_alone(suspect.case)
        is_slow = not suspect.is_blocked
        if outcome.is_hang and size_of(outcome.case) > _SIZE_OF_A_LARGE_CASE:
            in_time = self._run_alone(outcome.case, _LARGE_CASE_PATIENCE_FACTOR * self.patience)
            if not in_time.is_hang:
                outcome, is_slow = in_time, True
        if outcome.is_hang:
            yield outcome
            return
        yield Remark.ONLY_SLOW if is_slow else Remark.DOES_NOT_REPLAY
        if self._is_new(outcome):  # The call returns, and what follows is wrong.
            yield from self._failure(outcome)

    def _shrunk_hang(self, suspect: Outcome) -> Outcome:
        patience = min(self.patience, _SECONDS_TO_RECOGNISE_A_HANG)

        def on_fuel(journal: Journal | None) -> Evidence:
            executor = Executor(self.target, _guard(patience, journal), journal)
            executor.uses_fuel = True
            first = executor.run(suspect.case)
            yield first
            if first.is_hang and not first.is_blocked:
                yield from shrink(first, self._attempt(first, executor.run, _is_same_lead))

        *_, last = self._watched(on_fuel)
        best = outcome_of(last) if isinstance(last, Death) else last
        assert isinstance(best, Outcome)
        if not best.is_hang:
            return suspect
        if not best.is_blocked:
            return best
        # What a call waits for may stay taken, so each try needs a process, and costs a wait.
        attempt = self._attempt(best, lambda case: self._run_alone(case, patience), _is_same_lead)
        return smallest(best, attempt, only_deletes=True)

    # Other failures.

    def _failure(self, suspect: Outcome) -> Evidence:
        def work(journal: Journal | None) -> Evidence:
            guard = _guard(self.patience, journal)
            guard.waits_for_threads = suspect.is_from_thread
            executor = Executor(self.target, guard, journal)
            first = executor.run(suspect.case)
            if not self._is_same_property(first, suspect):
                yield Remark.DOES_NOT_REPLAY
                return
            yield first
            # A try that meets some loop should not cost the full patience.
            executor.uses_fuel = guard.is_fuel_late = True
            guard.unfuelled |= set(guard.slow_milliseconds)
            yield from self._shrunk(first, executor.run, _sparing_large_endings(executor, first))

        best = None
        for message in self._watched(work):
            if isinstance(message, Death):
                yield from self.after_death(best or outcome_of(message))
                return
            if isinstance(message, Outcome):
                best = message
            yield message

    def _shrunk(self, first: Outcome, run: Run, run_at_first: Run) -> Evidence:
        """Keep to the lead at first, since a large case may hold the makings of another bug too."""
        deadline = time.monotonic() + _SHRINKING_SECONDS_MAX
        run_in_time = _until(deadline, run)
        best = first
        for best in shrink(first, self._attempt(first, run_at_first, _is_same_lead)):
            yield best
        symptoms = self._plainer_symptoms(best, run_in_time)
        for best in symptoms:
            yield best
        run_ops = _unless_in_the_ending(run_in_time)
        if shorter := self._without_long_ending(best, run_ops):
            for best in self._plainer_symptoms(shorter, run_ops):
                yield best
        if time.monotonic() > deadline:
            yield from self._without_idle_ops(best, run)
            yield Remark.OUT_OF_TIME

    def _without_idle_ops(self, best: Outcome, run: Run) -> Iterator[Outcome]:
        """Smaller sizes leave some ops with no part to play, and those would mislead a reader."""
        attempt = self._attempt(best, run, _is_same_lead, _LAST_DELETIONS_SECONDS_MAX)
        return shrink(best, attempt, only_deletes=True)

    def _plainer_symptoms(self, first: Outcome, run: Run) -> Iterator[Outcome]:
        """Yield `first` and ever smaller failures, which may show its bug in another way."""
        symptom: Outcome | None = first
        while symptom:  # Each new symptom has fewer ops or fewer circumstances than the last.
            best = symptom
            yield best
            attempt = self._attempt(symptom, run, self._is_alike)
            for best in shrink(symptom, attempt):
                yield best
            plainer = filter(None, map(attempt, plainer_cases(best.case)))
            symptom = self._nearer_symptom(best, run) or next(plainer, None)

    def _without_long_ending(self, best: Outcome, run: Run) -> Outcome | None:
        """The probes that end a case cannot shrink, until they are ops of the case itself."""
        assert best.breach is not None
        steps = (*best.case.ops, *best.breach.ending)
        if len(best.breach.ending) < _STEPS_OF_A_LONG_ENDING:
            return None
        attempt = self._attempt(best, run, _is_same_lead)
        spelled_out = attempt(replace(best.case, ops=steps))
        shorter = smallest(spelled_out, attempt) if spelled_out else None
        return shorter if shorter and len(shorter.case.ops) < len(steps) else None

    def _nearer_symptom(self, best: Outcome, run: Run) -> Outcome | None:
        """If one op less breaks another property, that symptom is nearer the cause."""
        for shorter in without_one_op(best.case):
            outcome = run(shorter)
            if self._is_new(outcome) and not outcome.is_hang and self._may_replace(outcome, best):
                return outcome
        return None

    # Running and comparing.

    def _run_alone(self, case: Case, patience: float | None = None) -> Outcome:
        run = run_isolated if self.may_fork else run_guarded
        return run(self.target, case, patience or self.patience)

    def _watched(
        self, work: Callable[[Journal | None], Evidence]
    ) -> Iterator[Outcome | Remark | Death]:
        def forward(journal: Journal, send: Send) -> None:
            for item in work(journal):
                send(item)

        for message in messages_from(forward, self.patience) if self.may_fork else work(None):
            assert isinstance(message, Outcome | Remark | Death)
            yield message

    def _attempt(
        self,
        original: Outcome,
        run: Run,
        is_same: Callable[[Outcome, Outcome], bool],
        seconds: float | None = None,
    ) -> Attempt:
        run_in_time = _until(time.monotonic() + (seconds or _SHRINKING_SECONDS_MAX), run)

        def attempt(case: Case) -> Outcome | None:
            if not self._can_run(case, original.case):
                return None
            outcome = run_in_time(case)
            return outcome if self._is_new(outcome) and is_same(outcome, original) else None

        return attempt

    def _can_run(self, case: Case, original: Case) -> bool:
        if self.profile is None:
            return case.config == original.config
        return not self.profile.lacks(case)

    def _is_same_property(self, outcome: Outcome, original: Outcome) -> bool:
        return self._is_new(outcome) and Lead.of(outcome).property == Lead.of(original).property

    def _is_alike(self, outcome: Outcome, original: Outcome) -> bool:
        return self._is_same_property(outcome, original) and self._may_replace(outcome, original)

    def _may_replace(self, outcome: Outcome, original: Outcome) -> bool:
        """Another symptom may be another bug: surely so in another place, or if it is listed."""
        if _is_same_lead(outcome, original):
            return True
        are_both_crashes = Lead.of(outcome).property == Lead.of(original).property == "no-crash"
        return not are_both_crashes and not self.may_be_known(outcome)

    def _is_new(self, outcome: Outcome) -> bool:
        """A new bug must not shrink into a known one, or the baseline would hide it."""
        return outcome.breach is not None and not self.is_known(outcome)


def _is_same_lead(outcome: Outcome, original: Outcome) -> bool:
    return Lead.of(outcome) == Lead.of(original)


def _fails_in_an_op(outcome: Outcome) -> bool:
    return outcome.breach is not None and outcome.breach.op_index is not None


def _unless_in_the_ending(run: Run) -> Run:
    """Return a `run` under which only an op can fail, or the ending would take the ops' place."""

    def run_ops(case: Case) -> Outcome:
        outcome = run(case)
        return outcome if _fails_in_an_op(outcome) else Outcome(case)

    return run_ops


def _sparing_large_endings(executor: Executor, first: Outcome) -> Run:
    """An ending fills the pool. In a large one, each try that passes would pay dearly for that."""

    def run(case: Case) -> Outcome:
        is_large = slots_in(case.config) > _SIZE_OF_A_LARGE_CASE
        return executor.run(case, with_ending=not (is_large and _fails_in_an_op(first)))

    return run


def _guard(patience: float, journal: Journal | None) -> Guard:
    return Guard(patience, pulse=journal.pulse) if journal else Guard(patience)


def _until(deadline: float, run: Run) -> Run:
    """Return a `run` under which no case fails after the deadline, so that shrinking ends."""
    return lambda case: run(case) if time.monotonic() < deadline else Outcome(case)
