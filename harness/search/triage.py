"""Turn a suspect into a confirmed, shrunk failure, or into nothing if the machine was just slow."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from kvproof.harness.cases.case import Case, Outcome
from kvproof.harness.cases.profile import Profile
from kvproof.harness.execution.single_case import (
    CONFIRMING_FACTOR,
    QUICK_SECONDS,
    fuel_for,
    outcome_of,
    run_guarded,
    run_isolated,
)
from kvproof.harness.isolation.journal import Journal
from kvproof.harness.isolation.watchdog import Death, Send, messages_from
from kvproof.harness.search.shrink import Attempt, shrink, smallest, without_one_op
from kvproof.reference.target import Target

Evidence = Iterator[Outcome | None]
"""Ever better evidence. The last item stands, and None means that there is no finding."""

_SHRINKING_SECONDS = 2 * QUICK_SECONDS


@dataclass(frozen=True)
class Triage:
    """Confirms and shrinks the failures of one target."""

    target: Target
    profile: Profile | None  # None if the target died before it could say.
    patience: float
    is_known: Callable[[Outcome], object] = lambda outcome: False

    def in_process(self, suspect: Outcome, journal: Journal | None = None) -> Evidence:
        """Work in this process, which a target that stalls or crashes takes with it."""
        if suspect.is_hang:
            yield self._confirmed_hang(suspect, journal)
        else:
            yield from self._shrunk_failure(suspect, journal)

    def watched(self, suspect: Outcome) -> Evidence:
        """Work in a child process. If that fails, go on with a process for each try."""

        def work(journal: Journal, send: Send) -> None:
            for outcome in self.in_process(suspect, journal):
                send(outcome)

        best: Outcome | None = None
        for message in messages_from(work, self.patience):
            if isinstance(message, Death):
                yield from self._isolated(best or suspect, is_confirmed=best is not None)
                return
            assert message is None or isinstance(message, Outcome)
            best = message
            yield best
        if best and best.is_blocked:
            yield from self._isolated(best, is_confirmed=True)

    def after_death(self, death: Death) -> Evidence:
        """Work with a process for each try, since this case has already ended one."""
        return self._isolated(outcome_of(death), is_confirmed=False)

    def _confirmed_hang(self, suspect: Outcome, journal: Journal | None) -> Outcome | None:
        def run(case: Case, patience: float, fuel_factor: int = 1) -> Outcome:
            return run_guarded(self.target, case, patience, fuel_factor * fuel_for(case), journal)

        first = run(suspect.case, self.patience)
        if not self._is_same(first, suspect):
            return None
        if first.is_blocked:
            return first  # What it waits for may stay taken, so it cannot be shrunk here.
        shrunk = smallest(first, self._attempt(first, lambda case: run(case, _SHRINKING_SECONDS)))
        for candidate in (shrunk, first):
            confirmed = run(candidate.case, self.patience, CONFIRMING_FACTOR)
            if confirmed.is_hang:
                return confirmed
        return None

    def _shrunk_failure(self, suspect: Outcome, journal: Journal | None) -> Evidence:
        def run(case: Case, patience: float = _SHRINKING_SECONDS) -> Outcome:
            return run_guarded(self.target, case, patience, journal=journal)

        first = run(suspect.case, self.patience)
        if not self._is_same(first, suspect):
            yield _unreproduced(suspect)
            return
        symptom: Outcome | None = first
        while symptom:  # Each new symptom has fewer ops than the last.
            best = symptom
            yield best
            for best in shrink(symptom, self._attempt(symptom, run)):
                yield best
            symptom = self._nearer_symptom(best, run)

    def _nearer_symptom(self, best: Outcome, run: Callable[[Case], Outcome]) -> Outcome | None:
        """If one op less breaks another property, that symptom is nearer the cause."""
        for shorter in without_one_op(best.case):
            outcome = run(shorter)
            if self._is_new(outcome) and not outcome.is_hang:
                return outcome
        return None

    def _isolated(self, suspect: Outcome, *, is_confirmed: bool) -> Evidence:
        def run(case: Case, patience: float = QUICK_SECONDS) -> Outcome:
            return run_isolated(self.target, case, patience)

        attempt = self._attempt(suspect, run)
        if suspect.is_hang:
            # Each failing try costs a wait, so only ops are deleted, and only the result confirmed.
            shrunk = run(smallest(suspect, attempt, only_deletes=True).case, self.patience)
            if shrunk.is_hang:
                yield shrunk
            else:
                yield suspect if is_confirmed else None
        elif is_confirmed or self._is_same(run(suspect.case, self.patience), suspect):
            yield suspect
            yield from shrink(suspect, attempt)
        else:
            assert suspect.breach is not None
            # A kill that does not come back was someone else's, such as the kernel's.
            yield None if "SIGKILL" in suspect.breach.signature else _unreproduced(suspect)

    def _attempt(self, original: Outcome, run: Callable[[Case], Outcome]) -> Attempt:
        def attempt(case: Case) -> Outcome | None:
            if not self._can_run(case, original.case):
                return None
            outcome = run(case)
            return outcome if self._is_same(outcome, original) else None

        return attempt

    def _can_run(self, case: Case, original: Case) -> bool:
        if self.profile is None:
            return case.config == original.config
        return not self.profile.lacks(case)

    def _is_same(self, outcome: Outcome, original: Outcome) -> bool:
        if outcome.breach is None or original.breach is None:
            return False
        return outcome.breach.property == original.breach.property and self._is_new(outcome)

    def _is_new(self, outcome: Outcome) -> bool:
        """A new bug must not shrink into a known one, or the baseline would hide it."""
        return outcome.breach is not None and not self.is_known(outcome)


def _unreproduced(suspect: Outcome) -> Outcome:
    assert suspect.breach is not None
    message = (
        f"{suspect.breach.message} (a new instance did not do it again, so it may depend on chance"
        " or on state that instances share)"
    )
    return Outcome(suspect.case, replace(suspect.breach, message=message), suspect.notes)
