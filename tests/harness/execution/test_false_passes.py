"""Ways in which a broken target could slip through, each of which must show."""

from dataclasses import replace

import pytest

from kvproof import Target
from kvproof.reference.cache import SpecCache
from kvproof.targets.plain import RULES
from kvproof.targets.plain.scheduler import PlainScheduler


class DropsThePreempted(PlainScheduler):
    def complete(self, sampled):
        ended = super().complete(sampled)
        for job in [job for job in self.waiting if job.computed]:
            self.abort(job.name)
            ended.append(job.name)
        return ended


class LeavesThePool(PlainScheduler):
    def work(self, job, count):
        work = super().work(job, count)
        return replace(work, slots=[[slot + 10**6 for slot in row] for row in work.slots])


class PanicError(BaseException):
    """As a Rust extension raises."""


class Panics(SpecCache):
    def extend(self, request, tokens):
        raise PanicError


@pytest.mark.parametrize(
    ("target", "kind"),
    [
        (Target(scheduler=DropsThePreempted, rules=RULES), ("progress", "a request is dropped")),
        (Target(scheduler=LeavesThePool, rules=RULES), ("right-kv", "slot outside the pool")),
        (Target(cache=Panics), ("no-crash", "PanicError in extend")),
    ],
)
def test_it_is_found(search, target, kind):
    (finding,) = search(target, fail_fast=True).findings
    assert finding.breach.kind() == kind


def test_a_run_too_short_for_the_scale_cases_says_so(search):
    assert "9 scale cases (the search ended first)" in search("spec", ops=500).skipped
    assert "scale" not in "".join(search("spec", ops=10_000).skipped)
