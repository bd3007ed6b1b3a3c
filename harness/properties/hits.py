"""The part of `matches-spec` that any cache's hits must keep: none comes out of nowhere."""

from kvproof.harness.cases.violation import Violation
from kvproof.harness.properties import facts
from kvproof.harness.properties.check import CaseContext, Check, hears
from kvproof.harness.properties.requests import Reader
from kvproof.reference.residency import MayReside


class PossibleHits(Check):
    """A hit lies inside its prompt, and was computed since the last clear."""

    name = "matches-spec"
    needs = (facts.Admitted, facts.Launched, facts.Finished)

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        self._spec = MayReside()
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
            self._spec.compute(reader.prefixes[reader.start : reader.end])

    @hears(facts.Finished)
    def _finished(self, fact: facts.Finished) -> None:
        """A hit's origin is judged after its step, so that one on wrong KV is reported as that."""
        _judge_origin(self._spec, fact.reader, self._unjudged_hits.pop(fact.reader.name, 0))

    @hears(facts.Released)
    def _released(self, fact: facts.Released) -> None:
        self._unjudged_hits.pop(fact.reader.name, None)

    @hears(facts.Cleared)
    def _cleared(self, fact: facts.Cleared) -> None:
        self._spec = MayReside(prefix for reader in fact.live for prefix in reader.prefixes)


class PossibleScheduledHits(Check):
    """A request's first hit was computed or loaded since the last clear of an idle scheduler."""

    name = "matches-spec"
    needs = (facts.Started, facts.Launched, facts.Cleared)

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        self._spec = MayReside()

    @hears(facts.Submitted)
    def _submitted(self, fact: facts.Submitted) -> None:
        if fact.is_loaded:
            self._spec.compute(fact.prefixes)

    @hears(facts.Loaded)
    def _loaded(self, fact: facts.Loaded) -> None:
        self._spec.compute(fact.reader.prefixes)  # The weights may have changed since it came.

    @hears(facts.Launched)
    def _launched(self, fact: facts.Launched) -> None:
        for reader in fact.batch:
            self._spec.compute(reader.prefixes[reader.start : reader.end])

    @hears(facts.Started)
    def _started(self, fact: facts.Started) -> None:
        _judge_origin(self._spec, fact.reader, fact.reader.start)

    @hears(facts.Cleared)
    def _cleared(self, fact: facts.Cleared) -> None:
        if fact.is_quiet:
            self._spec = MayReside()


def _judge_origin(spec: MayReside, reader: Reader, hit: int) -> None:
    if not spec.allows(reader.prefixes, hit):
        message = (
            f"{reader.name} reuses {hit} tokens that no step has computed since the last clear"
        )
        raise Violation("matches-spec", "hit survives clear", message)
