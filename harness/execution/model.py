"""The model's part in a scheduler's step: what each request computes, and what it samples."""

from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.execution.door import Tell
from kvproof.harness.properties import facts
from kvproof.harness.properties.check import CaseContext
from kvproof.harness.properties.requests import Reader, Script
from kvproof.reference.target import UsageError
from kvproof.reference.vocabulary import NO_SLOT, Work


@dataclass(eq=False)
class Job:
    """A request that was submitted, or one of its samples."""

    prompt: PromptData
    script: Script
    max_tokens: int
    submitted_at: int  # In steps.
    request: str  # The name by which ops know it, which is that of its first sample.
    hit: int | None = None  # Once it has had its first step.
    reader: Reader | None = None  # While it runs.
    preemptions: int = 0
    prefixes: dict[int, list[int]] = field(default_factory=dict)  # The script's, by weights.

    def with_its_answer(self) -> PromptData:
        """Return the prompt and all that it generates, with which a next turn would start."""
        script = self.script
        positions = range(script.prompt_length, len(script.symbols))
        return self.prompt.followed_by(tuple(map(script.token, positions)))


class Result(NamedTuple):
    """One request's part in a step that is in flight."""

    reader: Reader
    tokens: list[int]
    preemptions: int  # The request's, when the step was planned.

    @property
    def last_position(self) -> int | None:
        """Where the last of its tokens goes, if it has any."""
        if not self.tokens:
            return None
        return self.reader.end - self.reader.drafts + len(self.tokens) - 1


class Model:
    """It follows each request's script, and tells the judge what it is given to compute."""

    def __init__(self, context: CaseContext, tell: Tell) -> None:
        self.jobs: dict[str, Job] = {}
        self.sequences: list[list[int]] = []  # The tokens that each request may have computed.
        self.accepted = 0  # Up to so many drafts of each request are right.
        self._context = context
        self._reached = context.reached
        self._tell = tell

    def job_of(self, request: str) -> Job:
        """Return the job of a request that an adapter has named."""
        if request not in self.jobs:
            raise UsageError(f"the adapter names {request!r}, which was never submitted")
        return self.jobs[request]

    def prefixes_of(self, job: Job) -> list[int]:
        """Return the fingerprints of all of a job's script, under today's weights."""
        fingerprints = self._context.fingerprints
        if fingerprints.weights not in job.prefixes:
            numbered = fingerprints.of(job.prompt.scope.build(), job.script.symbols)
            job.prefixes = {fingerprints.weights: numbered}
        return job.prefixes[fingerprints.weights]

    def preempt(self, request: str) -> None:
        """Note that a request has lost its blocks."""
        job = self.job_of(request)
        job.reader = None
        job.preemptions += 1
        self._tell(facts.Preempted(request))

    def prepare(self, work: Work) -> Reader:
        """Set the request's reader to what this work computes, and return it."""
        job = self.jobs[work.request]
        goes_back = job.reader and work.start is not None and work.start < job.reader.end
        if goes_back and work.tokens is not None:  # It starts again, though no plan said so.
            self.preempt(work.request)
        self._tell(facts.Scheduled(work.request, work.tokens))
        start = work.start
        if start is None:
            start = job.reader.end if job.reader else 0
        job.reader = self._new_reader(work, start, self._right_drafts(work))
        return job.reader

    def reader_for_transfer(self, work: Work) -> Reader:
        """Return the positions of a load or a send as a reader."""
        return self._new_reader(work, work.start or 0, right_drafts=0)

    def tokens_for(self, work: Work, start: int) -> list[int]:
        """Return the drafts that are accepted and one new token, or nothing for a chunk."""
        if not work.samples:
            return []
        first_draft = start + work.count - work.drafts
        positions = range(first_draft, first_draft + self._right_drafts(work) + 1)
        return list(map(self.job_of(work.request).script.token, positions))

    def sample(self, work: Work) -> Result:
        """Drop the rejected drafts of work that was prepared, and return its tokens."""
        job = self.jobs[work.request]
        reader = job.reader
        assert reader is not None
        right_drafts = self._right_drafts(work)
        end = reader.end - work.drafts + right_drafts
        job.reader = replace(reader, start=end, end=end, drafts=0)
        self._reached["accepted_drafts"] += right_drafts
        self._reached["rejected_drafts"] += work.drafts - right_drafts
        if work.samples:
            self._tell(facts.Sampled(work.request, end))
        else:
            self._reached["chunked_prefills"] += 1
        return Result(reader, self.tokens_for(work, reader.start), job.preemptions)

    def as_draft_model_sees(self, reader: Reader) -> Reader:
        """Return a reader in which each fingerprint takes in the next token's id."""
        end = reader.end
        job, after = self.jobs[reader.name], self._context.fingerprints.after
        prefixes = reader.prefixes[1:end]
        prefixes += after(reader.prefixes[end - 1], [job.script.token(end)])
        if job.prompt.media or job.prompt.extra_ids:
            for position in range(min(end, job.script.prompt_length - 1)):
                next_token = job.script.token(position + 1)
                (prefixes[position],) = after(reader.prefixes[position], [next_token])
        return Reader(reader.name, prefixes, reader.start, end, slots=reader.slots)

    def _right_drafts(self, work: Work) -> int:
        return 0 if work.pads else min(self.accepted, work.drafts)

    def _new_reader(self, work: Work, start: int, right_drafts: int) -> Reader:
        job = self.job_of(work.request)
        end = start + work.count
        if min(start, work.count, work.drafts) < 0 or work.drafts > end:
            raise UsageError(
                f"the adapter's Work for {work.request!r} has start {start}, count {work.count}"
                f" and drafts {work.drafts}. None may be negative, and count includes the drafts."
            )
        first_wrong = end - work.drafts + right_drafts
        prefixes = self.prefixes_of(job)[:first_wrong]
        if len(prefixes) < end:
            more = [job.script.token(at) for at in range(len(prefixes), first_wrong)]
            more += [job.script.wrong_draft(at) for at in range(first_wrong, end)]
            prefixes += self._fingerprints_after(job, prefixes, more)
        slots = [list(given[:end]) + [NO_SLOT] * (end - len(given)) for given in work.slots]
        for group, given in enumerate(slots):
            self._tell(facts.Located(work.request, group, max(given, default=0)))
        return Reader(work.request, prefixes, start, end, work.drafts, slots)

    def _fingerprints_after(self, job: Job, prefixes: list[int], tokens: list[int]) -> list[int]:
        """Number tokens that are not the script's: wrong drafts, or any past its end."""
        if self._context.config.events:
            self.sequences.append([job.script.token(at) for at in range(len(prefixes))] + tokens)
        if prefixes:
            return self._context.fingerprints.after(prefixes[-1], tokens)
        return self._context.fingerprints.of(job.prompt.scope.build(), tokens)
