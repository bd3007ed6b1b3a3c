"""A wrong value is traced to the two things that came in the wrong order."""

import pytest

from kvproof import NO_SLOT, Copy
from kvproof.harness.properties.facts import Copied
from kvproof.harness.properties.lineage import STEP, Lineage, Write

RIGHT, WRONG = 10, 20
ZERO_1 = Copied("zeroing", [Copy(NO_SLOT, 1, 1)])
STORE_1 = Copied("a store", [Copy(1, 0, 1, target_tier="host")])
LOAD_2 = Copied("a load", [Copy(0, 2, 1, source_tier="host")])


def written(slot, value):
    return Write(STEP, "A", 0, [slot], [value])


def moved(source, target):
    return Copied("a move", [Copy(source, target, 1)])


@pytest.mark.parametrize(
    ("log", "slot", "words"),
    [
        ([written(1, RIGHT), written(1, WRONG)], 1, None),
        ([written(1, WRONG), moved(1, 2)], 2, None),
        ([written(1, RIGHT), ZERO_1, STORE_1, LOAD_2], 2, "zeroing overwrote it before a store"),
        ([written(1, RIGHT), STORE_1, moved(2, 3), LOAD_2], 3, "a move read it before a load"),
        # The load comes too late, and what it brings was lost earlier.
        (
            [written(1, RIGHT), ZERO_1, STORE_1, moved(2, 3), LOAD_2],
            3,
            "zeroing overwrote it before a store",
        ),
        # A state goes on in slot 5, and comes back to slot 1 before both stores are made.
        (
            [
                *(written(1, RIGHT), moved(1, 5), written(5, WRONG), moved(5, 1)),
                *(Copied("a store", [Copy(7, 7, 1, target_tier="host")]), STORE_1, LOAD_2),
            ],
            2,
            "a move overwrote it before a store",
        ),
        # Slot 5 once held the value too, but was reused long before it was read.
        (
            [
                *(written(5, RIGHT), written(5, WRONG), written(1, RIGHT), written(6, WRONG)),
                *(moved(5, 1), STORE_1, LOAD_2),
            ],
            2,
            "a move overwrote it before a store",
        ),
    ],
)
def test_the_mishap_is_named(log, slot, words):
    lineage = Lineage(is_one_pool=True)
    lineage.log += log
    mishap = lineage.mishap(0, slot, RIGHT)
    assert mishap is None if words is None else mishap.startswith(words)


def test_a_copy_that_is_still_in_flight_is_blamed_if_it_brings_the_value():
    lineage = Lineage(is_one_pool=True)
    lineage.log += [written(1, RIGHT), written(2, WRONG), STORE_1]
    lineage.in_flight.append(LOAD_2)
    assert lineage.mishap(0, 2, RIGHT) == "a step read it before a load filled it"
    assert lineage.mishap(0, 2, RIGHT + 1) is None
    lineage.land(LOAD_2)
    assert (lineage.in_flight, lineage.log[-1]) == ([], LOAD_2)


def test_the_other_models_writes_do_not_part_two_things():
    drafted = Write(STEP, "A", 0, [7], [WRONG], is_draft=True)
    lineage = Lineage(is_one_pool=True)
    lineage.log += [written(5, RIGHT), written(1, RIGHT), written(5, WRONG), moved(5, 1)]
    lineage.log += [drafted, STORE_1, LOAD_2]
    assert lineage.mishap(0, 2, RIGHT) == "a move overwrote it before a store read it"
