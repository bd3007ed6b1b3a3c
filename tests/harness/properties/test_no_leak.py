import pytest

from kvproof import Counters
from kvproof.harness.properties import facts


def counters(*, is_idle=False, **counts):
    return facts.CountersSeen({"device": Counters(4, **counts)}, "release", is_idle)


@pytest.mark.parametrize("source", ["cache", "scheduler", "trace"])
def test_every_block_is_in_one_state(history, source):
    h, wrong = history(source), "no-leak: counters do not add up after release"
    assert h.verdict(counters(free=1, held=1, shared=1, cached=1)) is None
    assert h.verdict(counters(free=3)) == wrong
    assert h.verdict(counters(free=5, cached=-1)) == wrong


@pytest.mark.parametrize("state", ["held", "shared"])
def test_an_idle_cache_uses_no_block(history, state):
    assert history().verdict(counters(is_idle=True, free=3, cached=1)) is None
    verdict = history().verdict(counters(is_idle=True, free=3, **{state: 1}))
    assert verdict == "no-leak: blocks are in use with no request live after release"


def test_the_caches_own_audit_is_believed(history):
    h = history()
    assert h.verdict(facts.AuditSeen([])) is None
    assert h.verdict(facts.AuditSeen(["block 3 is lost", "and 4"])) == "no-leak: audit"
    assert h.violation.message.endswith("block 3 is lost")


@pytest.mark.parametrize(
    ("has_counters", "verdict"),
    [(False, "no-leak: capacity is lost"), (True, "admits: admit with full groups")],
)
def test_refusing_the_last_probe_is_a_leak_unless_counters_say_otherwise(
    history, has_counters, verdict
):
    drained = facts.Faulted("admit"), facts.Probing(8, has_counters)
    assert history().verdict(*drained, facts.Refused("admit", "Z", 8)) == verdict


def test_an_idle_scheduler_accepts_a_clear(history):
    verdict = history("scheduler").verdict(facts.LastClearRefused())
    assert verdict == "no-leak: an idle scheduler refuses clear"
