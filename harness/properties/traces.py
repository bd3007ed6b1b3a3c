"""`admits` and `right-kv` for a trace, whose requests are judged an array at a time."""

from kvproof.harness.cases.violation import Violation
from kvproof.harness.properties import facts
from kvproof.harness.properties.check import Check, hears


class TraceAdmits(Check):
    """A request that is alone, and that fits, is not refused."""

    name = "admits"
    needs = (facts.TraceRefused,)

    @hears(facts.TraceRefused)
    def _refused(self, fact: facts.TraceRefused) -> None:
        message = f"{fact.call} refuses {fact.request}, which is alone and fits"
        raise Violation(self.name, fact.call, message)


class TraceReads(Check):
    """Every position has a slot, which holds its fingerprint."""

    name = "right-kv"
    needs = (facts.TraceLocated, facts.TraceRead)

    @hears(facts.TraceLocated)
    def _located(self, fact: facts.TraceLocated) -> None:
        if len(fact.slots) < fact.length or fact.slots.min() < 0:
            raise Violation(self.name, "no slot", f"{fact.request} has a position with no slot")

    @hears(facts.TraceRead)
    def _read(self, fact: facts.TraceRead) -> None:
        is_wrong = fact.values != fact.fingerprints
        if is_wrong.any():
            position = int(is_wrong.argmax())
            message = (
                f"{fact.request} reads slot {fact.slots[position]} for position {position},"
                " but it holds other KV"
            )
            raise Violation(self.name, "trace", message)
