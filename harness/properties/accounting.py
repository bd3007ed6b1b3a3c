"""`no-leak` and `bounded`, from what a cache shows of its own books."""

import re
from itertools import pairwise

from kvproof.harness.cases.configs import slots_in
from kvproof.harness.cases.violation import Violation
from kvproof.harness.properties import facts
from kvproof.harness.properties.check import CaseContext, Check, hears
from kvproof.reference.vocabulary import Counters

_BYTES_PER_REFERENCE = 8


class CountersAddUp(Check):
    """Each block is in one state, and none is in use when idle.

    A block that is still cached after a clear shows here too, and breaks `matches-spec`.
    """

    name = "no-leak"
    title = "no-leak's counter check"
    needs = (facts.CountersSeen,)

    @hears(facts.CountersSeen)
    def _seen(self, fact: facts.CountersSeen) -> None:
        for pool, counters in fact.pools.items():
            capacity, free, held, shared, cached = counters
            if free + held + shared + cached != capacity or min(counters) < 0:
                raise self._leak("counters do not add up", fact.after, pool, counters)
            if fact.is_idle and held + shared > 0:
                flaw = "blocks are in use with no request live"
                raise self._leak(flaw, fact.after, pool, counters)
            if fact.is_cleared and cached > 0:
                message = f"pool {pool} still caches {cached} blocks after a clear that succeeded"
                raise Violation("matches-spec", "blocks survive clear", message)

    def _leak(self, flaw: str, after: str, pool: str, counters: Counters) -> Violation:
        counts = ", ".join(f"{state} {count}" for state, count in counters._asdict().items())
        message = f"after {after}, {flaw} in pool {pool}: {counts}"
        return Violation(self.name, f"{flaw} after {after}", message)


class Audit(Check):
    """The cache finds no flaw in itself."""

    name = "no-leak"
    title = "no-leak's audit"
    needs = (facts.AuditSeen,)

    @hears(facts.AuditSeen)
    def _seen(self, fact: facts.AuditSeen) -> None:
        if fact.flaws:
            message = f"the cache's own audit says: {fact.flaws[0]}"
            cause = re.sub(r"\d+", "N", fact.flaws[0])  # Which block it was is chance.
            raise Violation(self.name, "audit", message, cause=cause)


class Capacity(Check):
    """Once every request is released, the whole capacity can be had again."""

    name = "no-leak"
    needs = (facts.Probing, facts.Refused)

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        self._probe_length: int | None = None

    @hears(facts.Probing)
    def _probing(self, fact: facts.Probing) -> None:
        self._probe_length = fact.probe_length

    @hears(facts.Refused)
    def _refused(self, fact: facts.Refused) -> None:
        if self._probe_length is not None:
            message = (
                f"with every request released, a prompt of {self._probe_length} tokens"
                " no longer fits"
            )
            raise Violation(self.name, "capacity is lost", message)


class Links(Check):
    """A free block keeps no chain alive, and a block in the tree links to its parent."""

    name = "bounded"
    title = "bounded's link check"
    needs = (facts.LinksSeen,)

    @hears(facts.LinksSeen)
    def _seen(self, fact: facts.LinksSeen) -> None:
        links = {link.block: link for link in fact.links}
        in_tree = {block for block, link in links.items() if link.state == "tree"}
        for block, state, predecessor in links.values():
            if state == "free" and predecessor is not None:
                message = f"block {block} is free, but still links to block {predecessor}"
                raise Violation(self.name, "a free block keeps its link", message)
            if state == "tree" and predecessor is not None and predecessor not in in_tree:
                message = f"block {block} is in the tree, but its predecessor {predecessor} is not"
                raise Violation(self.name, "a tree block links outside the tree", message)

        size = self.context.config.block_size
        for reader in fact.readers:
            (slots,) = reader.slots
            blocks = [slots[position] // size for position in range(0, reader.end, size)]
            for previous, block in pairwise(blocks):
                if {previous, block} <= in_tree and links[block].predecessor != previous:
                    message = (
                        f"block {block} follows block {previous} in {reader.name},"
                        " but does not link to it"
                    )
                    raise Violation(self.name, "a tree block lost its link", message)


def _references_allowed(context: CaseContext, longest_request: int) -> int:
    """A request may outgrow a pool of windows or states, and a worker may keep its last step."""
    return context.rules.references_per_token * max(slots_in(context.config), longest_request)


class Growth(Check):
    """An idle cache's size is bounded by its capacity, and not by how much it has served."""

    name = "bounded"
    needs = (facts.SizeSeen,)

    @hears(facts.SizeSeen)
    def _seen(self, fact: facts.SizeSeen) -> None:
        growth = fact.when_idle - fact.when_new
        bound = _references_allowed(self.context, fact.longest_request)
        if growth > bound:
            message = (
                f"the idle cache holds {growth:,} more references than a new one,"
                f" and its capacity allows {bound:,}"
            )
            raise Violation(self.name, "an idle cache grows", message)


class LateGrowth(Check):
    """Once its pools and any logs have filled, an instance stops growing, in bytes too."""

    name = "bounded"
    needs = (facts.GrowthSeen,)

    @hears(facts.GrowthSeen)
    def _seen(self, fact: facts.GrowthSeen) -> None:
        references = _references_allowed(self.context, fact.longest_request)
        if fact.references > references:
            raise self._grows(
                "an idle cache grows", fact, fact.references, references, "references"
            )
        bytes_max = references * _BYTES_PER_REFERENCE
        if fact.buffer_bytes > bytes_max:
            unit = "bytes of tensors and buffers"
            raise self._grows(
                "an idle cache's buffers grow", fact, fact.buffer_bytes, bytes_max, unit
            )

    def _grows(
        self, signature: str, fact: facts.GrowthSeen, growth: int, bound: int, unit: str
    ) -> Violation:
        message = (
            f"over its last {fact.requests:,} requests, the adapter and all that it refers to"
            f" gained {growth:,} {unit}, and its capacity allows {bound:,}"
        )
        return Violation(self.name, signature, message)
