"""Turn a suspect into a confirmed, shrunk failure, or into nothing if the machine was just slow."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from kvproof.harness.cases.case import Case, Outcome
from kvproof.harness.cases.profile import Profile
from kvproof.harness.execution.single_case import run_guarded, run_isolated
from kvproof.harness.isolation.guard import ran_out_of_fuel
from kvproof.harness.isolation.journal import Journal
from kvproof.harness.isolation.watchdog import Death, Send, messages_from
from kvproof.harness.search.shrink import Attempt, shrink, without_one_op
from kvproof.reference.target import Target

QUICK_SECONDS = 0.5
"""How long a call may take before it is looked at more closely. This alone is never a finding."""

CONFIRMING_FACTOR = 100


def is_hang(outcome: Outcome) -> bool:
    return outcome.breach is not None and outcome.breach.property == "terminates"


@dataclass(frozen=True)
class Triage:
    """Each method yields ever better evidence. The last item stands, and None means no finding."""

    target: Target
    profile: Profile | None  # None if the target died before it could say.
    patience: float
    is_known: Callable[[Outcome], object] = lambda outcome: False

    def in_process(
        self, suspect: Outcome, journal: Journal | None = None
    ) -> Iterator[Outcome | None]:
        def run(case: Case, patience: float, fuel: int = 0) -> Outcome:
            return run_guarded(self.target, case, patience, fuel, journal)

        fuel = int(is_hang(suspect))
        first = run(suspect.case, self.patience, fuel)
        if not self._is_same(first, suspect):
            yield None if fuel else _unreproduced(suspect)
            return
        assert first.breach is not None
        if fuel and not ran_out_of_fuel(first.breach.evidence):
            yield first  # It is blocked, and what it waits for may stay taken in this process.
            return
        if not fuel:
            yield first
            yield from self._shrunk(first, lambda case: run(case, 2 * QUICK_SECONDS))
            return
        attempt = self._attempt(first, lambda case: run(case, 2 * QUICK_SECONDS, fuel))
        *_, best = (first, *shrink(first, attempt))
        runs = (run(each.case, self.patience, CONFIRMING_FACTOR) for each in (best, first))
        yield next(filter(is_hang, runs), None)

    def watched(self, suspect: Outcome, died: bool) -> Iterator[Outcome | None]:
        """Like `in_process`, but safe against a target that stalls or kills the process."""
        if died:
            yield from self._isolated(suspect, is_confirmed=False)
            return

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
        if best and best.breach and is_hang(best) and not ran_out_of_fuel(best.breach.evidence):
            yield from self._isolated(best, is_confirmed=True)

    def _isolated(self, suspect: Outcome, is_confirmed: bool) -> Iterator[Outcome | None]:
        def run(case: Case, patience: float = QUICK_SECONDS) -> Outcome:
            return run_isolated(self.target, case, patience)

        if is_hang(suspect):
            # Each failing try costs a wait, so only ops are deleted, and only the result confirmed.
            *_, best = (suspect, *shrink(suspect, self._attempt(suspect, run), arguments=False))
            confirmed = run(best.case, self.patience)
            yield confirmed if is_hang(confirmed) else suspect if is_confirmed else None
        elif is_confirmed or self._is_same(run(suspect.case, self.patience), suspect):
            yield suspect
            yield from shrink(suspect, self._attempt(suspect, run))
        else:
            assert suspect.breach is not None
            # A kill that does not come back was someone else's, such as the kernel's.
            yield None if "SIGKILL" in suspect.breach.signature else _unreproduced(suspect)

    def _shrunk(self, start: Outcome | None, run: Callable[[Case], Outcome]) -> Iterator[Outcome]:
        """If one op less breaks another property, that symptom is nearer the cause."""
        while start:
            best = start
            for best in shrink(start, self._attempt(start, run)):
                yield best
            shorter = map(run, without_one_op(best.case))
            start = next(
                (each for each in shorter if self._is_new(each) and not is_hang(each)), None
            )
            yield from [start] if start else []

    def _attempt(self, original: Outcome, run: Callable[[Case], Outcome]) -> Attempt:
        def attempt(case: Case) -> Outcome | None:
            runnable = (
                not self.profile.lacks(case)
                if self.profile
                else case.config == original.case.config
            )
            outcome = run(case) if runnable else None
            return outcome if outcome and self._is_same(outcome, original) else None

        return attempt

    def _is_same(self, outcome: Outcome, original: Outcome) -> bool:
        found, wanted = outcome.breach, original.breach
        is_alike = bool(found and wanted and found.property == wanted.property)
        return is_alike and self._is_new(outcome)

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
