"""Run a search in watched processes, and turn what they report into a result."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from kvproof.harness.cases.profile import Profile
from kvproof.harness.cases.results import Observer, Result, Subject
from kvproof.harness.cases.wording import counted
from kvproof.harness.execution.single_case import outcome_of
from kvproof.harness.files.baseline import Baseline
from kvproof.harness.isolation.journal import Journal
from kvproof.harness.isolation.recorder import Recorder
from kvproof.harness.isolation.watchdog import Child, Death, watch
from kvproof.harness.properties.unchecked import skipped
from kvproof.harness.search.searcher import Search, Searcher, Tally
from kvproof.harness.search.suspects import Lead, Suspect
from kvproof.harness.search.triage import Remark, Triage
from kvproof.harness.workflows.accepting import known_under
from kvproof.harness.workflows.guidance import Guidance
from kvproof.harness.workflows.ledger import Ledger
from kvproof.reference.target import Target

SECONDS_DEFAULT = 20.0
_SETBACKS_MAX = 10
_SECONDS_FOR_A_RESTART = 0.02
_SLOW_SECONDS_MIN = 0.5
_SLOW_SHARE_MIN = 0.25


class _Stop(BaseException):
    """Ends a searcher that has no process of its own."""


class _Worker:
    """One searcher, with its latest totals."""

    def __init__(self, searcher: Searcher) -> None:
        self.searcher = searcher
        self.tally = Tally()
        self.is_spoilt = False  # It cut a call that was only slow, so it cannot be trusted now.


class CheckJob:
    """One run of `check`. With no budget it takes `SECONDS_DEFAULT`."""

    def __init__(
        self,
        target: Target,
        subject: Subject,
        search: Search,
        out: Path,
        baseline: Baseline,
        observer: Observer,
        recorder: Recorder | None = None,
    ) -> None:
        pins = search.pins
        self._target = pins.on_target(target)
        self._search = search if search.has_an_end() else replace(search, seconds=SECONDS_DEFAULT)
        self._baseline = baseline.for_versions(target.versions)
        known = partial(known_under, pins, target.rules)
        self._known = partial(known, self._baseline.before_shrinking(), subject.name)
        self._may_be_known = partial(known, self._baseline.of_any_cause(), subject.name)
        self._observer = observer
        self._recorder = recorder
        self._guidance = Guidance(target, subject, search) if search.driver == "guided" else None
        self._result = Result(subject.name, search.seed, notices=list(target.notices))
        self._ledger = Ledger(
            self._target, subject, self._baseline, self._result, out, observer, pins
        )
        self._profile: Profile | None = None
        self._workers: list[_Worker] = []
        self._children: dict[Child, _Worker] = {}
        self._setbacks: Counter[int] = Counter()  # By job: stalls, and deaths in the self-check.
        self._slow_calls: set[str] = set()
        self._may_fork = True

    def run(self) -> Result:
        """Search, and return the result. Ctrl-C ends it early, and keeps what was found."""
        try:
            for job in range(self._search.jobs):
                self._start(self._first_searcher(job))
            while self._children and not self._is_over():
                for child, message in watch(list(self._children)):
                    self._hear_child(child, message)
                self._children = {c: w for c, w in self._children.items() if c.is_running}
        except KeyboardInterrupt:
            self._result.is_interrupted = True
            self._result.doubts.append("the run was interrupted")
        finally:
            for child in self._children:
                child.stop()
        return self._completed_result()

    def run_unwatched(self) -> Result:
        """Search in this process, as one job, for a target that does not survive a fork."""
        self._may_fork = False
        searcher: Searcher | None = self._first_searcher(job=0)
        while searcher:
            worker = _Worker(searcher)
            self._workers.append(worker)
            with suppress(_Stop):
                searcher(Journal(), partial(self._hear_unwatched, worker))
            searcher = self._successor(worker) if worker.is_spoilt else None
        return self._completed_result()

    def _first_searcher(self, job: int) -> Searcher:
        share = self._search
        if share.ops:
            share = replace(share, ops=(share.ops + share.jobs - 1) // share.jobs)
        return Searcher(
            self._target,
            share,
            job,
            known=self._known,
            may_be_known=self._may_be_known,
            recorder=self._recorder,
            guide=self._guidance,
        )

    def _start(self, searcher: Searcher | None) -> None:
        if searcher:
            self._workers.append(_Worker(searcher))
            self._children[Child(searcher, self._search.patience)] = self._workers[-1]

    def _is_over(self) -> bool:
        return self._search.fail_fast and bool(self._result.findings)

    # What the searchers say.

    def _hear_child(self, child: Child, message: object) -> None:
        worker = self._children[child]
        if isinstance(message, Death):
            self._hear_death(worker, message)
            self._start(self._successor(worker))
            return
        self._hear(worker, message)
        if worker.is_spoilt:
            child.stop()
            self._start(self._successor(worker))

    def _hear_unwatched(self, worker: _Worker, message: object) -> None:
        self._hear(worker, message)
        if worker.is_spoilt or self._is_over():
            raise _Stop

    def _hear(self, worker: _Worker, message: object) -> None:
        match message:
            case Profile():
                self._profile = replace(message, rules=self._target.rules)
            case Tally():
                worker.tally = message
                self._show_progress()
            case Suspect() if not self._is_over():
                self._hear_suspect(worker, message)

    def _hear_suspect(self, worker: _Worker, suspect: Suspect) -> None:
        outcome, call = suspect.outcome, suspect.lead.signature
        if self._ledger.wants(suspect):
            evidence = self._triage().of(outcome)
            if not self._search.shrinks:
                evidence = islice(evidence, 1)
            if Remark.ONLY_SLOW in self._ledger.follow(suspect, evidence, self._search.patience):
                self._slow_calls.add(call)
        worker.is_spoilt = outcome.is_hang and call in self._slow_calls

    def _hear_death(self, worker: _Worker, death: Death) -> None:
        outcome, tally = outcome_of(death), worker.tally
        # A stall costs seconds, which a budget of ops would not limit.
        is_setback = outcome.is_hang or self._profile is None
        self._setbacks[worker.searcher.job] += is_setback
        if self._guidance:
            self._guidance.avoid(death.case)
        tally.ops += len(death.case.ops)
        tally.cases += 1
        tally.seconds += self._search.patience if outcome.is_hang else _SECONDS_FOR_A_RESTART
        if known := self._known(outcome):
            tally.known[known] += 1
        elif not self._is_over():
            suspect = Suspect(outcome, Lead.of(outcome), tally.ops, tally.seconds)
            tally.breaches[suspect.lead] += 1
            if self._ledger.wants(suspect):
                evidence = self._triage().after_death(outcome)
                self._ledger.follow(suspect, evidence, self._search.patience)

    def _triage(self) -> Triage:
        patience = self._search.patience
        return Triage(
            self._target, self._profile, patience, self._known, self._may_be_known, self._may_fork
        )

    def _successor(self, worker: _Worker) -> Searcher | None:
        """Return a searcher to spend what is left of this one's budget, if any is."""
        searcher, tally = worker.searcher, worker.tally
        rest = searcher.search
        if self._is_over() or tally.has_spent(rest):
            return None
        is_exhaustive = rest.driver == "exhaustive"  # It would only come to the same case again.
        is_hopeless = is_exhaustive or self._setbacks[searcher.job] >= _SETBACKS_MAX
        if is_hopeless and not worker.is_spoilt:
            self._result.is_given_up = True
            died = counted(searcher.restarts + 1, "time")
            self._result.doubts.append(f"worker {searcher.job} died {died}, and was given up")
            return None
        tally.bounds = []
        if rest.seconds:
            rest = replace(rest, seconds=rest.seconds - tally.seconds)
        if rest.ops:
            rest = replace(rest, ops=rest.ops - max(tally.ops, tally.cases))
        return replace(
            searcher,
            search=rest,
            restarts=searcher.restarts + 1,
            slow_calls=frozenset(self._slow_calls),
            scale_cases_begun=searcher.scale_cases_begun + tally.scale_cases_begun,
        )

    # The totals.

    def _show_progress(self) -> None:
        search = self._search
        ops = sum(worker.tally.ops for worker in self._workers)
        fractions = []
        if search.ops:
            fractions.append(ops / search.ops)
        if search.seconds:
            fractions.append(self._seconds() / search.seconds)
        self._observer.progress(ops, max(fractions, default=None))

    def _seconds(self) -> float:
        seconds_by_job = [0.0] * self._search.jobs  # A job that restarted has several workers.
        for worker in self._workers:
            seconds_by_job[worker.searcher.job] += worker.tally.seconds
        return max(seconds_by_job)

    def _completed_result(self) -> Result:
        result = self._result
        breaches: Counter[Lead] = Counter()
        slow_milliseconds: Counter[str] = Counter()
        for worker in self._workers:
            tally = worker.tally
            result.ops += tally.ops
            result.cases += tally.cases
            result.add_reached(tally.reached)
            result.bounds += tally.bounds
            result.known += tally.known
            breaches += tally.breaches
            slow_milliseconds += tally.slow_milliseconds
        result.search_seconds = self._seconds()
        self._ledger.count_known(breaches)
        self._add_slowness(slow_milliseconds)
        self._add_what_was_missed()
        if self._guidance:
            tallies = [worker.tally for worker in self._workers]
            self._guidance.finish(result, [each.guided for each in tallies if each.guided])
        return result

    def _add_slowness(self, slow_milliseconds: Counter[str]) -> None:
        total = sum(worker.tally.seconds for worker in self._workers)
        slow = slow_milliseconds.total() / 1000
        if slow >= max(_SLOW_SECONDS_MIN, _SLOW_SHARE_MIN * total):
            ((call, _),) = slow_milliseconds.most_common(1)
            self._result.notices.append(
                f"the target is slow: long calls, above all of {call}, took {slow:.1f} s;"
                " a larger budget makes up for that"
            )

    def _add_what_was_missed(self) -> None:
        result, profile = self._result, self._profile
        if profile:
            result.skipped = skipped(profile)
        last_of_each_job = {worker.searcher.job: worker.tally for worker in self._workers}
        if left := sum(tally.scale_cases_left for tally in last_of_each_job.values()):
            result.skipped.append(f"{counted(left, 'scale case')} (the search ended first)")
        if self._search.driver == "exhaustive":
            if not result.bounds or not all(bounds.complete for bounds in result.bounds):
                result.doubts.append("the exhaustive search did not cover its bounds")
        elif profile and self._search.pins.values:
            self._add_reach_under_pins(profile)
        elif profile:
            result.doubts += profile.doubts(result.reached_by_contract)
        else:
            result.doubts.append("the target did not get through its self-check")

    def _add_reach_under_pins(self, profile: Profile) -> None:
        """A pin may switch a feature off, and then no budget would ever reach it."""
        result, optional = self._result, profile.optional_counts()
        result.doubts += profile.doubts(result.reached_by_contract, excused=optional)
        if unreached := profile.unreached(result.reached_by_contract, among=optional):
            result.notices.append(
                f"the search never reached: {', '.join(unreached)}; the pinned options may rule"
                " that out, and if they do not, it needs a larger budget"
            )
