"""Choose the workload of a small case."""

from collections.abc import Mapping, Sequence

from kvproof.harness.cases.case import Case, Contract
from kvproof.harness.search.choices import Choose, pick, sometimes
from kvproof.harness.search.draws import has_tight_states
from kvproof.harness.search.returning_workloads import (
    conversations,
    loners,
    regulars,
    reloads,
    rivals,
    round_trips,
    turnover,
)
from kvproof.harness.search.scheduler_workloads import (
    brim,
    disturbances,
    gatecrashers,
    latecomers,
    limit_seekers,
)
from kvproof.harness.search.workloads import (
    Workload,
    erosion,
    habits,
    ladder,
    mixed,
    siblings,
    waves,
)

_LADDER_POOL_MIN = 8
_SMALL_WORKLOADS: Mapping[Contract, Sequence[Workload]] = {
    "tree": (mixed,),
    "cache": (mixed, mixed, mixed, mixed, habits, waves),
    "scheduler": (
        *6 * [mixed],
        *4 * [disturbances],
        *3 * [conversations, loners],
        *2 * [siblings, latecomers, brim],
        waves,
        gatecrashers,
        limit_seekers,
        regulars,
        rivals,
    ),
}


def draw_small_workload(choose: Choose, case: Case) -> Workload:
    """Return one that suits the case. Most draw their ops one by one."""
    has_lower_tier = case.config.host_blocks or case.config.disk_blocks
    if case.contract == "scheduler" and has_tight_states(case.config):
        return pick(choose, (turnover, turnover, mixed))
    if has_lower_tier and case.contract == "scheduler":
        if sometimes(choose, 2 if case.config.disk_blocks else 3):  # Little else reads a disk.
            return reloads
        if len(set(case.config.capacities)) > 1 and sometimes(choose):  # One pool is the tightest.
            return rivals
        if sometimes(choose):
            return pick(choose, (regulars, round_trips, loners))
    if has_lower_tier and sometimes(choose, 4):  # Little else moves so many blocks between tiers.
        return waves
    groups_with_holes = sum(group.kind != "full" for group in case.config.groups)
    if groups_with_holes and sometimes(choose, 8 if groups_with_holes == 1 else 2):
        return erosion
    has_room_to_grow = case.contract == "cache" and case.config.num_blocks >= _LADDER_POOL_MIN
    if has_room_to_grow and sometimes(choose, 6):
        return ladder
    return pick(choose, _SMALL_WORKLOADS[case.contract])
