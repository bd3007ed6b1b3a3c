import numpy as np
import pytest

from kvproof import NO_SLOT, Config, Group, Media, Scope
from kvproof.harness.properties import facts
from kvproof.harness.properties.requests import Script


def reads(reader, values, group=0):
    return facts.Read(reader, group, range(reader.end), values)


def test_a_request_may_read_what_another_computed_for_the_same_prefix(history):
    h = history()
    writer, reader = h.reader("A", [1, 2]), h.reader("B", [1, 2])
    assert h.verdict(facts.Launched([writer]), reads(reader, writer.prefixes)) is None


@pytest.mark.parametrize(
    ("written", "read", "difference"),
    [
        ({}, {"tokens": [1, 3]}, "tokens"),
        ({}, {"scope": Scope(lora="x")}, "lora"),
        ({"scope": Scope(salt="x")}, {"scope": Scope(lora="x")}, "lora and salt"),
        ({}, {"extra_ids": [0, 7]}, "extra ids"),
        ({"media": [Media("i", 0, 1)]}, {"media": [Media("j", 0, 1)]}, "media"),
    ],
)
def test_the_signature_says_what_the_cache_overlooked(history, written, read, difference):
    h = history()
    writer = h.reader("A", **{"tokens": [1, 2], **written})
    reader = h.reader("B", **{"tokens": [1, 2], **read})
    verdict = h.verdict(facts.Launched([writer]), reads(reader, writer.prefixes))
    assert verdict == f"right-kv: differs in {difference}"
    assert (h.violation.evidence["writer"], h.violation.evidence["reader"]) == ("A", "B")


@pytest.mark.parametrize(("position", "ending"), [(30, "first differ at position 30"), (59, "2]")])
def test_long_twins_that_look_the_same_say_where_they_differ(history, position, ending):
    h = history(config=Config(2, 40))
    twin = [2 if at == position else 1 for at in range(60)]
    writer, reader = h.reader("A", twin), h.reader("B", [1] * 60)
    last_position = facts.Read(reader, 0, range(59, 60), writer.prefixes[59:])
    assert h.verdict(facts.Launched([writer]), last_position) == "right-kv: differs in tokens"
    assert h.violation.message.endswith(ending)


def test_an_item_at_another_offset_is_told_from_another_item(history):
    h = history()
    writer = h.reader("A", [1, 1], media=[Media("i", 0, 1)])
    reader = h.reader("B", [1, 1], media=[Media("i", 1, 1)])
    last_position = facts.Read(reader, 0, range(1, 2), writer.prefixes[1:])
    assert h.verdict(facts.Launched([writer]), last_position) == "right-kv: differs in media offset"


def test_kv_of_the_old_weights_is_wrong(history):
    h = history()
    old = h.reader("A", [1])
    h.context.fingerprints.weights += 1
    verdict = h.verdict(facts.Launched([old]), reads(h.reader("B", [1]), old.prefixes))
    assert verdict == "right-kv: differs in weights"


def test_each_group_has_fingerprints_of_its_own(history):
    h = history(groups=(Group(), Group("window", 2)))
    reader = h.reader("A", [1])
    assert h.verdict(reads(reader, list(reader.writes(1).values()), group=1)) is None
    assert h.verdict(reads(reader, reader.prefixes, group=1)) == "right-kv: differs in tokens"


def test_a_slot_that_was_never_written(history):
    h = history()
    assert h.verdict(reads(h.reader("A", [1]), [0])) == "right-kv: never written"


def test_a_load_is_the_author_of_what_it_wrote(history):
    h = history("scheduler")
    loaded = h.reader("A", [1])
    assert h.verdict(facts.Loaded(loaded), reads(h.reader("B", [2]), loaded.prefixes))
    assert "holds what A computed" in h.violation.message


def test_a_position_that_is_read_or_written_needs_a_slot(history):
    h = history()
    reader = h.reader("A", [1, 2], [0, NO_SLOT])
    assert h.verdict(reads(reader, ())) == "right-kv: no slot in a full group"
    assert h.verdict(facts.Launched([reader])) == "right-kv: no slot in a full group"


def test_a_state_is_needed_only_where_the_request_may_go_on_from(history):
    h = history(groups=(Group("state"),))
    slots = [NO_SLOT, NO_SLOT, 0]
    assert h.verdict(facts.Launched([h.reader("A", [1, 2, 3], slots)])) is None
    verdict = h.verdict(facts.Launched([h.reader("A", [1, 2, 3], slots, drafts=1)]))
    assert verdict == "right-kv: no slot in a state group"


@pytest.mark.parametrize(
    ("rules", "last_slot"), [({}, 7), ({"extra_blocks": 1}, 9), ({"shared_pool": True}, 15)]
)
def test_a_slot_must_be_in_the_pool(history, rules, last_slot):
    h = history(groups=(Group(), Group("state")), **rules)
    assert h.verdict(facts.Located("A", 0, last_slot)) is None
    assert h.verdict(facts.Located("A", 0, last_slot + 1)) == "right-kv: slot outside the pool"


def test_a_preempted_request_runs_only_once_it_starts_again(history):
    h = history("scheduler")
    start, go_on = facts.Scheduled("A", tokens=[1]), facts.Scheduled("A")
    submitted = facts.Submitted("A", Script(1, (1, 2)))
    assert h.verdict(submitted, start, go_on, facts.Preempted("A"), start, go_on) is None
    assert h.verdict(facts.Preempted("A"), go_on) == "right-kv: runs after preemption"


def test_a_trace_is_judged_an_array_at_a_time(history):
    h, slots, right = history("trace"), np.array([4, 5]), np.array([11, 12])
    assert h.verdict(facts.TraceLocated("A", slots, 2)) is None
    assert h.verdict(facts.TraceLocated("A", slots, 3)) == "right-kv: no slot"
    assert h.verdict(facts.TraceLocated("A", np.array([4, NO_SLOT]), 2)) == "right-kv: no slot"
    assert h.verdict(facts.TraceRead("A", slots, right.copy(), right)) is None
    assert h.verdict(facts.TraceRead("A", slots, np.array([11, 0]), right)) == "right-kv: trace"
    assert "slot 5 for position 1" in h.violation.message


@pytest.mark.parametrize(
    ("left_by", "verdict"),
    [(None, None), (0, None), (1, "right-kv: a block keeps another group's bytes")],
)
def test_a_masked_slot_may_hold_only_its_own_groups_format(history, left_by, verdict):
    h = history("scheduler", groups=(Group("full"), Group("state")), shared_pool=True)
    (prefix,) = h.reader("A", [1]).prefixes
    value = 0 if left_by is None else prefix + left_by
    assert h.verdict(facts.BlankStateRead("B", 0, 3, value)) == verdict
