"""Keep the books on a run's failures: which need a triage, which are new, and which are known."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from kvproof.harness.cases.case import Breach, Outcome
from kvproof.harness.cases.causes import clue_in
from kvproof.harness.cases.pins import Pins
from kvproof.harness.cases.results import Finding, Known, Observer, Result, Subject
from kvproof.harness.execution.fork_check import refuse_if_fork_is_to_blame
from kvproof.harness.files.baseline import Baseline
from kvproof.harness.files.case_file import save_finding
from kvproof.harness.isolation.interrupts import interrupts_deferred
from kvproof.harness.search.suspects import OPS_BETWEEN_SAMPLES, Lead, Suspect
from kvproof.harness.search.triage import Evidence, Remark
from kvproof.harness.workflows.accepting import known_under
from kvproof.reference.target import Target

_TRIAGES_PER_LEAD = 12
_TRIES_TO_REPLAY = 3
_CAUSES_PER_CLUE = 3
_NOT_AGAIN = (
    " (a new instance did not do it again, so it may depend on chance or on state that instances"
    " share)"
)


@dataclass
class _File:
    """What the triages of one lead have shown."""

    triages: int = 0
    failed_replays: int = 0
    ops_at_last_triage: int = 0
    is_closed: bool = False
    needs: list[frozenset[str]] = field(default_factory=list)  # Those of each shrunk case.
    known: Known | None = None


class Ledger:
    """Turns suspects into the findings of a result, and reports each bug once."""

    def __init__(
        self,
        target: Target,
        subject: Subject,
        baseline: Baseline,
        result: Result,
        out: Path,
        observer: Observer,
        pins: Pins,
    ) -> None:
        self._target = target
        self._subject = subject
        self._known = partial(known_under, pins, target.rules, baseline, subject.name)
        self._pins = pins
        self._result = result
        self._out = out
        self._observer = observer
        self._files: defaultdict[Lead, _File] = defaultdict(_File)

    def wants(self, suspect: Suspect) -> bool:
        """Say whether a triage of this suspect may show something new."""
        file = self._files[suspect.lead]
        if file.is_closed or file.triages >= _TRIAGES_PER_LEAD:
            return False
        circumstances = suspect.outcome.case.circumstances()
        is_explained = any(needs <= circumstances for needs in file.needs)
        is_sample = suspect.ops - file.ops_at_last_triage >= OPS_BETWEEN_SAMPLES
        return is_sample or not is_explained

    def follow(self, suspect: Suspect, evidence: Evidence, patience: float) -> set[Remark]:
        """Run a triage, report where it ends, and return its remarks."""
        assert suspect.outcome.breach is not None
        best: Outcome | None = None
        remarks: set[Remark] = set()
        is_recorded = False
        try:
            self._observer.shrinking(suspect.outcome.breach)
            for item in evidence:
                if isinstance(item, Remark):
                    remarks.add(item)
                else:
                    best = item
            with interrupts_deferred():  # Or a case could be saved, and missing from the result.
                self._record(suspect, best, remarks, patience)
                is_recorded = True
        except KeyboardInterrupt:  # Keep what is known so far.
            if not (best or remarks or _may_be_chance(suspect)):
                best = suspect.outcome
            if not is_recorded:
                self._record(suspect, best, remarks, patience)
            raise
        return remarks

    def count_known(self, breaches: Counter[Lead]) -> None:
        """Count the cases whose lead turned out to be a known bug's."""
        for lead, cases in breaches.items():
            if known := self._files[lead].known:
                self._result.known[known] += cases - 1  # The first was counted as it was settled.

    def _record(
        self, suspect: Suspect, best: Outcome | None, remarks: set[Remark], patience: float
    ) -> None:
        file, first = self._files[suspect.lead], suspect.outcome.breach
        assert first is not None
        file.triages += 1
        file.ops_at_last_triage = suspect.ops
        if Remark.DOES_NOT_REPLAY in remarks:
            self._keep_unreplayed(file, suspect)
        if best:
            refuse_if_fork_is_to_blame(self._target, best, patience)
            self._settle(file, best, suspect.seconds)
            assert best.breach is not None
            # A case may shrink into a second bug, which says nothing of the first.
            is_placed = _names_a_place(best) and best.breach.kind() == first.kind()
            # Another case would only name the same place again, or take as long as this one.
            file.is_closed = is_placed and Remark.ONLY_SLOW not in remarks
            file.is_closed |= Remark.OUT_OF_TIME in remarks

    def _settle(self, file: _File, best: Outcome, seconds: float) -> None:
        file.needs.append(best.case.circumstances())
        best = self._pins.on_outcome(best)
        assert best.breach is not None
        if known := self._known(best):
            if file.known is None or known not in self._result.known:
                self._result.known[known] += 1
            file.known = file.known or known
        elif not any(_is_one_bug(each.breach, best.breach) for each in self._result.findings):
            self._report(best, best.breach, seconds)

    def _report(self, outcome: Outcome, breach: Breach, seconds: float) -> None:
        """A bug that corrupts a cache fails in many ways, and a few of those say enough."""
        alike = [
            each.breach for each in self._result.findings if each.breach.kind() == breach.kind()
        ]
        with_its_clue = [each for each in alike if clue_in(each.cause) == clue_in(breach.cause)]
        if _names_a_place(outcome) or len(with_its_clue) < _CAUSES_PER_CLUE:
            finding = self._saved(outcome, breach, seconds)
            self._result.findings.append(finding)
            self._observer.found(finding)
            return
        notice = f"{', '.join(breach.kind())} has a further cause, like those above: {breach.cause}"
        if notice not in self._result.notices:
            self._result.notices.append(notice)

    def _keep_unreplayed(self, file: _File, suspect: Suspect) -> None:
        file.failed_replays += 1
        file.is_closed = file.failed_replays >= _TRIES_TO_REPLAY
        outcome, result = suspect.outcome, self._result
        assert outcome.breach is not None
        reported = (*result.findings, *result.unconfirmed)
        if any(each.breach.kind() == outcome.breach.kind() for each in reported):
            return
        # With no shrinking, the case's circumstances are chance.
        cause = "; ".join(filter(None, (suspect.lead.clue, "does not replay")))
        breach = replace(outcome.breach, message=outcome.breach.message + _NOT_AGAIN, cause=cause)
        if known := self._known(Outcome(outcome.case, breach)):
            result.known[known] += 1
            return
        finding = self._saved(outcome, breach, suspect.seconds)
        finding.is_confirmed = not _may_be_chance(suspect)
        if finding.is_confirmed:
            result.findings.append(finding)
        else:
            result.unconfirmed.append(finding)
            result.doubts.append(f"a failure of {breach.property} did not replay: {breach.message}")
        self._observer.found(finding)

    def _saved(self, outcome: Outcome, breach: Breach, seconds: float) -> Finding:
        case = self._pins.on_case(outcome.case)
        finding = Finding(self._subject, case, breach, outcome.notes, seconds)
        finding.details = outcome.details
        save_finding(finding, self._out, self._result.seed, self._target.versions)
        return finding


def _may_be_chance(suspect: Suspect) -> bool:
    """A wrong answer is wrong even once. A wait or a death may have been the machine's."""
    is_killed = suspect.lead.signature.startswith("SIGKILL")
    return suspect.outcome.is_hang or suspect.may_be_ours or is_killed


def _names_a_place(outcome: Outcome) -> bool:
    return Lead.of(outcome).property in ("terminates", "no-crash")


def _is_one_bug(one: Breach, other: Breach) -> bool:
    return one.kind() == other.kind() and one.cause == other.cause
