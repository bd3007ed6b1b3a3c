"""The part of `matches-spec` that any cache's hits must keep: none comes out of nowhere."""

from kvproof.harness.cases.violation import Violation
from kvproof.harness.properties import facts
from kvproof.harness.properties.check import CaseContext, Check, hears


class PossibleHits(Check):
    """A hit lies inside its prompt, and was computed since the last clear."""

    name = "matches-spec"
    needs = (facts.Admitted, facts.Launched, facts.Finished)

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        self._computed: set[int] = set()
        self._unjudged_hits: dict[str, int] = {}

    @hears(facts.Admitted)
    def _admitted(self, fact: facts.Admitted) -> None:
        name, hit, length = fact.reader.name, fact.reader.start, len(fact.reader.prefixes)
        longest = length - 1 if self.context.rules.hit_margin else length
        if not 0 <= hit <= longest:
            why = "a refusal is None" if hit < 0 else "that leaves none to compute"
            message = f"{name} reuses {hit} of its {length} tokens, but {why}"
            raise Violation(self.name, "hit out of range", message)
        self._unjudged_hits[name] = hit

    @hears(facts.Launched)
    def _launched(self, fact: facts.Launched) -> None:
        for reader in fact.batch:
            self._computed.update(reader.prefixes[reader.start : reader.end])

    @hears(facts.Finished)
    def _finished(self, fact: facts.Finished) -> None:
        """A hit's origin is judged after its step, so that one on wrong KV is reported as that."""
        reader = fact.reader
        hit = self._unjudged_hits.pop(reader.name, 0)
        if hit and reader.prefixes[hit - 1] not in self._computed:
            message = (
                f"{reader.name} reuses {hit} tokens that no step has computed since the last clear"
            )
            raise Violation(self.name, "hit survives clear", message)

    @hears(facts.Released)
    def _released(self, fact: facts.Released) -> None:
        self._unjudged_hits.pop(fact.reader.name, None)

    @hears(facts.Cleared)
    def _cleared(self, fact: facts.Cleared) -> None:
        self._computed = {prefix for reader in fact.live for prefix in reader.prefixes}
