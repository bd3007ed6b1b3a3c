"""`reuses` under the Scheduler contract."""

from dataclasses import dataclass

from kvproof.harness.cases.configs import layout_of
from kvproof.harness.properties import facts
from kvproof.harness.properties.check import CaseContext, Check, hears
from kvproof.harness.properties.requests import STEPS_TO_LET_GO, Script
from kvproof.harness.properties.reuse import judge_hit, new_spec, reuse_waiver
from kvproof.reference.tree import shared_length


@dataclass(slots=True)
class _Job:
    script: Script
    prompt: list[int]  # Its fingerprints.
    length_max: int
    owed: int  # When it was submitted, which is when some schedulers look it up.
    is_alone: bool  # Nothing else can have taken a block since then.
    is_loaded: bool  # It may get some of its KV from outside.
    is_offered: bool  # From there, or from another sample.
    computed: tuple[list[int], int] = ([], 0)  # Fingerprints, and how many are committed.


class SchedulerReuses(Check):
    """Under the Scheduler contract, where a request counts as whole from its submission on.

    Until a scheduler declares how it takes blocks, it owes one kind of hit only: to a request
    that is alone, on the prompt of the one that ended last, and up to a block short.
    """

    name = "reuses"
    needs = (facts.Submitted, facts.Planned, facts.Started, facts.Delivered)
    waiver = staticmethod(reuse_waiver)

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        self._is_declared = context.limits.preallocates is not None or context.rules.evicts_lru
        self._spec = new_spec(context)
        self._jobs: dict[str, _Job] = {}
        self._is_excused = False
        self._last_ended: list[int] = []
        self._idle_steps = STEPS_TO_LET_GO

    @hears(facts.Submitted)
    def _submitted(self, fact: facts.Submitted) -> None:
        if not fact.is_queued:
            return
        prompt, length_max = fact.prefixes, fact.length_asked
        is_alone = not self._jobs and self._idle_steps >= STEPS_TO_LET_GO
        is_offered = fact.is_loaded or fact.samples > 1
        owed = 0 if is_offered or fact.forgoes_hit else self._owed(prompt, is_alone=is_alone)
        for other in self._jobs.values():
            other.is_alone = False
        self._jobs[fact.request] = _Job(
            fact.script, prompt, length_max, owed, is_alone, fact.is_loaded, is_offered
        )
        self._idle_steps = 0
        self._spec.submit(fact.request, prompt, length_max)
        if fact.priority:
            self._spec.survivors.take(None, [0], priority=fact.priority)

    @hears(facts.Planned)
    def _planned(self, fact: facts.Planned) -> None:
        is_busy = bool(fact.batch or self._jobs)
        self._idle_steps = 0 if is_busy else self._idle_steps + 1
        if is_busy:
            self._last_ended = []
            self._spec.refuse(1)  # Any step may be the one that takes a request's blocks.
        for reader in fact.batch:
            if reader.drafts and reader.name in self._jobs:
                self._spec.grow(reader.name, 0, reader.drafts, reader.drafts)
            elif reader.name in self._jobs and "state" in layout_of(self.context.config):
                self._spec.grow(reader.name, reader.end, reader.end)

    @hears(facts.Started)
    def _started(self, fact: facts.Started) -> None:
        reader, spec = fact.reader, self._spec
        job = self._jobs.get(reader.name)
        if job is None:
            return
        owed = job.owed
        if not (self._is_declared and job.is_alone and fact.steps_waited == 0):
            owed = min(owed, spec.least_hit(job.prompt))
        if not self._is_declared and (spec.may_have_evicted or not job.is_alone):
            owed = 0
        if not self._is_excused:
            judge_hit(self.context, reader.name, reader.start, owed, is_full=spec.may_have_evicted)
        if fact.steps_waited == 0:  # Otherwise there is no telling when it was looked up.
            hit = min(reader.start, len(job.prompt))
            spec.reuse(reader.name, job.prompt, hit, is_offered=job.is_offered)

    @hears(facts.Delivered)
    def _delivered(self, fact: facts.Delivered) -> None:
        reader = fact.reader
        job = self._jobs.get(reader.name)
        if job is None or fact.is_stale:
            return
        end = min(reader.end - reader.drafts, len(job.script.symbols) - 1)
        job.computed = (reader.prefixes, end)
        if self._is_declared and self.context.rules.publishes_at == "commit":
            self._spec.publish(reader.name, reader.prefixes, reader.start, end)

    @hears(facts.Preempted)
    def _preempted(self, fact: facts.Preempted) -> None:
        if job := self._jobs.get(fact.request):
            job.computed = ([], 0)
            self._spec.survivors.unpin(fact.request)
            reserve = self.context.rules.preemption_reserve * len(self._jobs)
            self._spec.grow(fact.request, 0, job.length_max + reserve)

    @hears(facts.ReportedEnded, facts.Aborted)
    def _ended(self, fact: facts.ReportedEnded | facts.Aborted) -> None:
        job = self._jobs.pop(fact.request, None)
        if job is None:
            return
        prefixes, end = job.computed
        if isinstance(fact, facts.Aborted):
            self._spec.survivors.unpin(fact.request)
            end = 0
        elif job.is_loaded and "window" in layout_of(self.context.config):
            end = 0  # It may have been sent only its last window.
        elif not self._is_declared:
            self._last_ended = prefixes[: min(end, len(job.prompt))]
            self._spec.publish(fact.request, prefixes, 0, len(self._last_ended))
        elif self.context.rules.publishes_at == "release":
            self._spec.publish(fact.request, prefixes, 0, end)
        self._spec.release(fact.request, prefixes, end)

    @hears(facts.Loaded)
    def _loaded(self, fact: facts.Loaded) -> None:
        if not fact.succeeded:  # It may drop any block that the load was to fill.
            self._is_excused = True

    @hears(facts.ClearRefused)
    def _clear_refused(self, fact: facts.ClearRefused) -> None:
        self._is_excused = True  # It may have dropped what it could.

    @hears(facts.Cleared)
    def _cleared(self, fact: facts.Cleared) -> None:
        self._is_excused = not fact.is_quiet
        self._spec, self._last_ended = new_spec(self.context), []
        for name, job in self._jobs.items():
            self._spec.grow(name, 0, job.length_max)

    def _owed(self, prompt: list[int], *, is_alone: bool) -> int:
        if self._is_declared:
            return self._spec.least_hit(prompt)
        config = self.context.config
        if not is_alone or "state" in layout_of(config):
            return 0
        shared = shared_length(tuple(prompt), tuple(self._last_ended))
        in_whole_blocks = min(self._spec.least_hit(prompt), shared - shared % config.block_size)
        return max(in_whole_blocks - config.block_size, 0)  # A draft model needs the last again.
