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


class FailsItsAudit(PlainScheduler):
    def audit(self):
        return ["block 7 is lost"]


class AnnouncesNothing(PlainScheduler):
    def take_events(self):
        super().take_events()
        return []


class RefusesMost(PlainScheduler):
    def fits(self, length):
        return super().fits(8 * length)


class CountsTokensAsBlocks(PlainScheduler):
    def fits(self, length):
        return super().fits(self.cache.size * length)


class CannotForkAtOneLength(SpecCache):
    def fork(self, request, child):
        if self.requests[request].reserved == 14:
            raise IndexError
        return super().fork(request, child)


class Forwarding:
    def __init__(self, config):
        self.inner = SpecCache(config)

    def __getattr__(self, name):
        return getattr(self.inner, name)


class ForwardsABadFork(Forwarding):
    def __getattr__(self, name):
        return (lambda request, child: 1 / 0) if name == "fork" else super().__getattr__(name)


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
        (Target(scheduler=FailsItsAudit, rules=RULES), ("no-leak", "audit")),
        (
            Target(scheduler=AnnouncesNothing, rules=RULES),
            ("events", "leaves out a block that the cache holds"),
        ),
        (Target(cache=ForwardsABadFork), ("no-crash", "ZeroDivisionError in <lambda>")),
        (Target(cache=Panics), ("no-crash", "PanicError in extend")),
    ],
)
def test_it_is_found(search, target, kind):
    (finding,) = search(target, fail_fast=True).findings
    assert finding.breach.kind() == kind


def test_a_run_too_short_for_the_scale_cases_says_so(search):
    assert search("spec", ops=500).skipped[-1].endswith("scale cases (the search ended first)")
    assert "scale" not in "".join(search("spec", only="scale cases", contract="tree").skipped)


def test_refusals_that_no_rule_explains_are_no_pass(search):
    result = search(Target(scheduler=RefusesMost), ops=2000)
    assert result.verdict == "inconclusive"
    assert "declare Rules(context_length=...)" in result.doubts[-1]


def test_a_refusal_that_only_a_roomy_pool_shows_is_left_to_no_chance(search):
    result = search(Target(scheduler=CountsTokensAsBlocks), only="scale cases")
    assert "declare Rules(context_length=...)" in result.doubts[-1]


@pytest.mark.parametrize("seed", range(3))
def test_an_op_that_fails_at_one_length_is_found(search, seed):
    target = Target(cache=CannotForkAtOneLength)
    (finding,) = search(target, seed, ops=10_000, only="drawn cases", fail_fast=True).findings
    assert finding.breach.signature == "IndexError in fork"


def test_an_adapter_that_forwards_its_calls_passes(search):
    assert search(Target(cache=Forwarding), ops=2000).verdict == "pass"
