"""The one judge. It passes each fact to the checks that hear it, always in the same order."""

from functools import cache
from typing import TypeVar

from kvproof.harness.properties import (
    accounting,
    admission,
    budgets,
    calls,
    draft_kv,
    events,
    evictions,
    exactness,
    hits,
    kv,
    own_loop,
    reuse,
    scheduler_reuse,
    scheduling,
    traces,
)
from kvproof.harness.properties.check import CaseContext, Check, Listener
from kvproof.harness.properties.facts import FACTS_OF, Source

C = TypeVar("C", bound=Check)

# When one fact breaks two checks, the earlier names the finding, and users' baselines hold those
# names. So keep this order, and add a new check at the end.
CHECKS: tuple[type[Check], ...] = (
    calls.Terminates,
    calls.NoCrash,
    kv.SlotsInPool,
    kv.RightKv,
    kv.SoleWriter,
    hits.PossibleHits,
    reuse.Reuses,
    admission.Admits,
    events.Router,
    accounting.CountersAddUp,
    accounting.Audit,
    accounting.Capacity,
    accounting.Links,
    accounting.Growth,
    exactness.TreeMirror,
    exactness.CacheMirror,
    exactness.EntryCount,
    exactness.SlotMapping,
    exactness.IdleCacheClears,
    scheduling.IdleSchedulerClears,
    scheduling.RestartsFromItsTokens,
    scheduling.StopsWhenPreempted,
    scheduling.Progress,
    traces.TraceAdmits,
    traces.TraceReads,
    scheduling.FeedsItsTokens,
    scheduling.Fairness,
    hits.PossibleScheduledHits,
    scheduler_reuse.SchedulerReuses,
    reuse.KeepsReusing,
    evictions.EvictsNoMore,
    admission.SchedulerAdmits,
    admission.StartsWhatFits,
    accounting.LateGrowth,
    budgets.TokenBudget,
    budgets.BatchSize,
    budgets.HoldsWhatItNeeds,
    draft_kv.RightDraftKv,
    own_loop.DeliversItsTokens,
    own_loop.GoesQuiet,
    budgets.StopsWhenAborted,
)


class Judge:
    """Judges one case. It sees only facts, and never the target."""

    def __init__(self, source: Source, context: CaseContext) -> None:
        kinds = tuple(kind for kind in checks_for(source) if not kind.undeclared(context.rules))
        self._checks = {kind: kind(context) for kind in kinds}
        self._listeners = _listeners_for(source, kinds)  # type: ignore[arg-type]

    def hear(self, fact: object) -> None:
        """Raise `Violation` if this fact, after those before it, breaks a property."""
        for check, listener in self._listeners[type(fact)]:
            listener(self._checks[check], fact)

    def find(self, kind: type[C]) -> C:
        """Return one of its checks, for a run that needs to know what the spec holds."""
        check = self._checks[kind]
        assert isinstance(check, kind)
        return check


@cache
def checks_for(source: Source) -> tuple[type[Check], ...]:
    """Return the checks whose needs this kind of run meets."""
    return tuple(check for check in CHECKS if FACTS_OF[source].issuperset(check.needs))


@cache
def _listeners_for(
    source: Source, checks: tuple[type[Check], ...]
) -> dict[type, list[tuple[type[Check], Listener]]]:
    listeners: dict[type, list[tuple[type[Check], Listener]]] = {
        kind: [] for kind in FACTS_OF[source]
    }
    for check in checks:
        for kind, listener in check.listeners():
            if kind in listeners:
                listeners[kind].append((check, listener))
    return listeners
