"""Run a search in watched processes, and turn what they report into findings."""

import math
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
from kvproof.harness.properties.judge import skipped
from kvproof.harness.search.searcher import Search, Searcher, Suspect, Tally
from kvproof.harness.search.triage import Evidence, Triage
from kvproof.reference.target import Target

SECONDS_DEFAULT = 20.0
_SECONDS_AFTER_FINDING = 3.0
_TRIAGES_PER_KIND = 3
_RESTARTS_MAX = 20
_RESTART_SECONDS_MIN = 0.1


class CheckJob:
    """One run of `check`. With no budget it takes `SECONDS_DEFAULT`, or less after a finding."""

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
        self._has_budget = bool(search.seconds or search.ops or search.depth)
        self._search = search if self._has_budget else replace(search, seconds=SECONDS_DEFAULT)
        self._out = out
        self._known = partial(baseline.known, subject.name)
        self._observer = observer
        self._result = Result(subject.name, search.seed)
        self._profile: Profile | None = None
        self._searchers: dict[Child, Searcher] = {}
        self._tallies: dict[Child, Tally] = {}
        self._triaged: Counter[tuple[str, str]] = Counter()
        self._deadline = math.inf

    def run(self) -> Result:
        """Search, and return the result. Ctrl-C ends it early, and keeps what was found."""
        share = self._search
        if share.ops:
            share = replace(share, ops=(share.ops + share.jobs - 1) // share.jobs)
        try:
            for job in range(share.jobs):
                self._start(Searcher(self._target, share, job, known=self._known))
            while any(child.is_running for child in self._searchers) and not self._is_over():
                for child, message in watch(list(self._searchers)):
                    self._hear(child, message)
        except KeyboardInterrupt:
            self._result.doubts.append("the run was interrupted")
        finally:
            for child in self._searchers:
                child.stop()
        self._add_tallies()
        self._add_what_was_missed()
        return self._result

    def _start(self, searcher: Searcher) -> None:
        child = Child(searcher, self._search.patience)
        self._searchers[child] = searcher
        self._tallies[child] = Tally()

    def _is_over(self) -> bool:
        return time.monotonic() >= self._deadline

    def _hear(self, child: Child, message: object) -> None:
        match message:
            case Profile():
                self._profile = replace(message, rules=self._target.rules)
            case Tally():
                self._tallies[child] = message
                self._show_progress()
            case Suspect() if not self._is_over():
                self._hear_suspect(child, message)
            case Death():
                self._hear_death(child, message)

    def _hear_suspect(self, child: Child, suspect: Suspect) -> None:
        if self._fails_only_after_a_cut(suspect):
            child.stop()
            self._restart(child)
        else:
            evidence = self._triage().watched(suspect.outcome)
            self._follow(suspect.outcome, evidence, suspect.seconds)

    def _hear_death(self, child: Child, death: Death) -> None:
        outcome = outcome_of(death)
        if known := self._known(outcome):
            self._result.known[known] += 1
        else:
            self._follow(outcome, self._triage().after_death(death), self._tallies[child].seconds)
        self._restart(child)

    def _fails_only_after_a_cut(self, suspect: Suspect) -> bool:
        """Say whether only the process in which a guard cut a call short fails this case."""
        if not suspect.follows_cut or suspect.outcome.is_hang:
            return False
        return not run_isolated(self._target, suspect.outcome.case, self._search.patience).breach

    def _restart(self, child: Child) -> None:
        """Spend what is left of a dead searcher's budget, unless its death is the run's finding."""
        searcher, tally = self._searchers[child], self._tallies[child]
        if self._result.findings:
            return
        if searcher.restarts >= _RESTARTS_MAX or searcher.search.driver == "exhaustive":
            self._result.doubts.append(
                f"worker {searcher.job} died {searcher.restarts + 1} times, and was given up"
            )
            return
        rest = searcher.search
        if rest.seconds:
            rest = replace(rest, seconds=max(rest.seconds - tally.seconds, _RESTART_SECONDS_MIN))
        if rest.ops:
            rest = replace(rest, ops=max(rest.ops - tally.ops, 1))
        self._start(replace(searcher, search=rest, restarts=searcher.restarts + 1))

    def _triage(self) -> Triage:
        return Triage(self._target, self._profile, self._search.patience, self._known)

    def _follow(self, suspect: Outcome, evidence: Evidence, seconds: float) -> None:
        """Run a triage if it may show something new, and report where it ends."""
        assert suspect.breach is not None
        kind = suspect.breach.kind()
        # A kind that keeps shrinking into one already reported is another symptom of that one.
        if self._is_reported(suspect.breach) or self._triaged[kind] >= _TRIAGES_PER_KIND:
            return
        self._observer.shrinking(suspect.breach)
        best = None if suspect.is_hang else suspect  # A hang counts only once it is confirmed.
        try:
            for better in evidence:
                best = better
        finally:  # Ctrl-C keeps the best so far.
            if best and best.breach:
                self._triaged[kind] += 1
                self._report(Finding(self._subject, best.case, best.breach, best.notes, seconds))

    def _is_reported(self, breach: Breach) -> bool:
        return any(finding.breach.kind() == breach.kind() for finding in self._result.findings)

    def _report(self, finding: Finding) -> None:
        if self._is_reported(finding.breach):
            return
        self._result.findings.append(finding)
        save_finding(finding, self._out, self._search.seed, self._target.versions)
        self._observer.found(finding)
        if self._search.fail_fast:
            self._deadline = 0
        elif not self._has_budget:
            self._deadline = time.monotonic() + _SECONDS_AFTER_FINDING

    def _show_progress(self) -> None:
        tallies, search = self._tallies.values(), self._search
        ops = sum(tally.ops for tally in tallies)
        fractions = []
        if search.ops:
            fractions.append(ops / search.ops)
        if search.seconds:
            fractions.append(max(tally.seconds for tally in tallies) / search.seconds)
        self._observer.progress(ops, max(fractions, default=None))

    def _add_tallies(self) -> None:
        result = self._result
        seconds_by_job = [0.0] * self._search.jobs  # A job that restarted has several tallies.
        for child, tally in self._tallies.items():
            result.ops += tally.ops
            result.cases += tally.cases
            result.add_reached(tally.reached)
            result.bounds += tally.bounds
            result.known += tally.known
            seconds_by_job[self._searchers[child].job] += tally.seconds
        result.search_seconds = max(seconds_by_job)

    def _add_what_was_missed(self) -> None:
        result, profile = self._result, self._profile
        if profile:
            result.skipped = skipped(profile)
        if left := sum(tally.scale_cases_left for tally in self._tallies.values()):
            result.skipped.append(f"{counted(left, 'scale case')} (the search ended first)")
        if self._search.driver == "exhaustive":
            if not result.bounds or not all(bounds.complete for bounds in result.bounds):
                result.doubts.append("the exhaustive search did not cover its bounds")
        elif profile:
            result.doubts += profile.doubts(dict.fromkeys(profile.contracts, result.reached))
