"""The one judge. It passes each fact to the checks that hear it, always in the same order."""

from collections.abc import Iterator
from functools import cache
from typing import TypeVar

from kvproof.harness.cases.case import Contract
from kvproof.harness.cases.profile import Profile, methods_of
from kvproof.harness.cases.violation import PROPERTIES
from kvproof.harness.properties import (
    accounting,
    calls,
    events,
    exactness,
    hits,
    kv,
    promises,
    scheduling,
    traces,
)
from kvproof.harness.properties.check import CaseContext, Check, Listener
from kvproof.harness.properties.facts import CAPABILITY_OF, FACTS_OF, Source
from kvproof.reference.contracts import CAPABILITIES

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
    promises.Reuses,
    promises.Admits,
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
)


class Judge:
    """Judges one case. It sees only facts, and never the target."""

    def __init__(self, source: Source, context: CaseContext) -> None:
        self._checks = {kind: kind(context) for kind in checks_for(source)}
        self._listeners = _listeners_for(source)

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
def _listeners_for(source: Source) -> dict[type, list[tuple[type[Check], Listener]]]:
    listeners: dict[type, list[tuple[type[Check], Listener]]] = {
        kind: [] for kind in FACTS_OF[source]
    }
    for check in checks_for(source):
        for kind, listener in check.listeners():
            if kind in listeners:
                listeners[kind].append((check, listener))
    return listeners


def skipped(profile: Profile) -> list[str]:
    """Name each property, or part of one, that needs something which the target lacks."""
    entries = []
    for name in PROPERTIES:
        judged_under = _contracts_that_keep(name)
        if not set(judged_under) & set(profile.contracts):
            entries.append(f"{name} (needs the {judged_under[0].title()} contract)")
    if "cache" in profile.contracts:
        for check in checks_for("cache"):
            entries += _reasons_to_skip(check, profile)
    return entries


def _contracts_that_keep(name: str) -> list[Contract]:
    contracts: tuple[Contract, ...] = ("tree", "cache", "scheduler")
    return [
        contract
        for contract in contracts
        if any(check.name == name for check in checks_for(contract))
    ]


def _reasons_to_skip(check: type[Check], profile: Profile) -> Iterator[str]:
    if waiver := check.waiver(profile.rules):
        yield f"{check.name} ({waiver})"
    for kind in check.needs:
        capability = CAPABILITY_OF.get(kind)
        if check.title and capability and capability not in profile.capabilities["cache"]:
            yield f"{check.title} (needs {' and '.join(methods_of(CAPABILITIES[capability]))})"
