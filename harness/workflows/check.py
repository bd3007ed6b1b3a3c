"""Run a search in watched workers, and turn what they report into findings."""

import time
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

from kvproof.harness.cases.case import Breach, Outcome
from kvproof.harness.cases.profile import Profile
from kvproof.harness.cases.results import Finding, Observer, Result, Subject
from kvproof.harness.cases.wording import counted
from kvproof.harness.execution.single_case import outcome_of, run_isolated
from kvproof.harness.files.baseline import Baseline
from kvproof.harness.files.case_file import save_finding
from kvproof.harness.isolation.watchdog import Child, Death, watch
from kvproof.harness.search.searcher import Search, Searcher, Suspect, Tally
from kvproof.harness.search.triage import Triage, is_hang
from kvproof.reference.target import Target

SECONDS_DEFAULT = 20.0
_SECONDS_AFTER_FINDING = 3.0
_TRIAGES_PER_KIND = 3
_RESTARTS_MAX = 20


def with_budget(search: Search) -> Search:
    has_budget = search.seconds or search.ops or search.depth
    return search if has_budget else replace(search, seconds=SECONDS_DEFAULT)


class Check:
    def __init__(
        self,
        target: Target,
        subject: Subject,
        search: Search,
        out: Path,
        baseline: Baseline,
        observer: Observer,
    ) -> None:
        self._target = target
        self._subject = subject
        self._search = with_budget(search)
        self._ends_early = self._search != search
        self._out = out
        self._known = partial(baseline.known, subject.name)
        self._observer = observer
        self._result = Result(subject.name, search.seed)
        self._profile: Profile | None = None
        self._workers: dict[Child, Searcher] = {}
        self._tallies: dict[Child, Tally] = {}
        self._triaged: Counter[tuple[str, str]] = Counter()
        self._deadline = float("inf")

    def run(self) -> Result:
        search = self._search
        try:
            share = replace(search, ops=search.ops and -(-search.ops // search.jobs))
            for job in range(search.jobs):
                self._start(Searcher(self._target, share, job, known=self._known))
            while any(child.is_running for child in self._workers) and not self._is_over():
                for child, message in watch(list(self._workers)):
                    self._hear(child, message)
        except KeyboardInterrupt:
            self._result.doubts.append("the run was interrupted")
        finally:
            for child in self._workers:
                child.stop()
        return self._conclude()

    def _start(self, worker: Searcher) -> None:
        child = Child(worker, self._search.patience)
        self._workers[child], self._tallies[child] = worker, Tally()

    def _is_over(self) -> bool:
        return time.monotonic() >= self._deadline

    def _hear(self, child: Child, message: object) -> None:
        match message:
            case Profile():
                self._profile = message
            case Tally():
                self._tallies[child] = message
                self._show_progress()
            case Suspect() if not self._is_over():
                if self._is_damage(message):
                    child.stop()
                    self._restart(child)
                else:
                    self._triage(message.outcome, message.seconds, died=False)
            case Death():
                if known := self._known(outcome_of(message)):
                    self._result.known[known] += 1
                else:
                    self._triage(outcome_of(message), self._tallies[child].seconds, died=True)
                self._restart(child)

    def _is_damage(self, suspect: Suspect) -> bool:
        """Say whether only the process in which a guard cut a call short fails this case."""
        if not suspect.follows_cut or is_hang(suspect.outcome):
            return False
        return not run_isolated(self._target, suspect.outcome.case, self._search.patience).breach

    def _restart(self, child: Child) -> None:
        """Spend what is left of a dead worker's budget, unless its death is the run's finding."""
        worker, tally = self._workers[child], self._tallies[child]
        if self._result.findings:
            return
        if worker.restarts >= _RESTARTS_MAX or worker.search.driver == "exhaustive":
            self._result.doubts.append(
                f"worker {worker.job} died {worker.restarts + 1} times, and was given up"
            )
            return
        seconds, ops = worker.search.seconds, worker.search.ops
        rest = replace(
            worker.search,
            seconds=seconds and max(seconds - tally.seconds, 0.1),
            ops=ops and max(ops - tally.ops, 1),
        )
        self._start(replace(worker, search=rest, restarts=worker.restarts + 1))

    def _triage(self, suspect: Outcome, seconds: float, died: bool) -> None:
        assert suspect.breach is not None
        kind = suspect.breach.kind()
        # A kind that keeps shrinking into one already reported is another symptom of that one.
        if self._is_reported(suspect.breach) or self._triaged[kind] >= _TRIAGES_PER_KIND:
            return
        self._observer.shrinking(suspect.breach)
        triage = Triage(self._target, self._profile, self._search.patience, self._known)
        best = None if suspect.breach.property == "terminates" else suspect
        try:
            for best in triage.watched(suspect, died):  # noqa: B007 - Ctrl-C keeps the best so far.
                pass
        finally:
            self._triaged[kind] += best is not None
            if best and best.breach and not self._is_reported(best.breach):
                self._report(Finding(self._subject, best.case, best.breach, best.notes, seconds))

    def _is_reported(self, breach: Breach) -> bool:
        return any(finding.breach.kind() == breach.kind() for finding in self._result.findings)

    def _report(self, finding: Finding) -> None:
        self._result.findings.append(finding)
        save_finding(finding, self._out, self._search.seed, self._target.versions)
        self._observer.found(finding)
        if self._search.fail_fast:
            self._deadline = 0
        elif self._ends_early:
            self._deadline = time.monotonic() + _SECONDS_AFTER_FINDING

    def _show_progress(self) -> None:
        tallies, search = self._tallies.values(), self._search
        ops = sum(tally.ops for tally in tallies)
        shares = [ops / search.ops] if search.ops else []
        shares += (
            [max(tally.seconds for tally in tallies) / search.seconds] if search.seconds else []
        )
        self._observer.progress(ops, max(shares, default=None))

    def _conclude(self) -> Result:
        result = self._result
        seconds = Counter[int]()
        for child, tally in self._tallies.items():
            result.ops += tally.ops
            result.cases += tally.cases
            result.reached.update(tally.reached)
            result.bounds += tally.bounds
            result.known += tally.known
            seconds[self._workers[child].job] += round(tally.seconds * 1000)
        result.search_seconds = max(seconds.values(), default=0) / 1000
        result.skipped = self._profile.skipped() if self._profile else []
        if left := sum(tally.scale_cases_left for tally in self._tallies.values()):
            result.skipped.append(f"{counted(left, 'scale case')} (the search ended first)")
        if self._search.driver == "exhaustive":
            if not result.bounds or not all(bounds.complete for bounds in result.bounds):
                result.doubts.append("the exhaustive search did not cover its bounds")
        elif self._profile and (
            unreached := [n for n in self._profile.must_reach() if not result.reached[n]]
        ):
            result.doubts.append(f"the search never reached: {', '.join(unreached)}")
        return result
