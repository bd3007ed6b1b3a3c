"""`reuses`: a hit reaches as far as the spec says that the cache must still hold."""

from kvproof.harness.cases.configs import describe_groups
from kvproof.harness.cases.violation import Violation
from kvproof.harness.cases.wording import counted
from kvproof.harness.properties import facts
from kvproof.harness.properties.check import CaseContext, Check, hears
from kvproof.reference.residency import MustReside
from kvproof.reference.target import Rules

_PROPERTY = "reuses"


def new_spec(context: CaseContext) -> MustReside:
    """Return the spec of a cache that is new, or has just been cleared."""
    return MustReside(context.config, context.rules, context.limits)


def reuse_waiver(rules: Rules) -> str | None:
    """A cache that evicts while empty blocks remain owes no hit."""
    return "the rules say that it evicts early" if rules.evicts_early else None


def judge_hit(context: CaseContext, name: str, hit: int, owed: int, *, is_full: bool) -> None:
    """Raise `Violation` if a hit is less than what is owed."""
    if owed:
        context.reached["owed_hits_when_full" if is_full else "owed_hits"] += 1
    if hit >= owed:
        return
    signature = f"with {describe_groups(context.config)}"
    if not is_full:
        why = "the pool has always had an empty block to use before a cached one"
    elif context.rules.evicts_lru:
        why = "too few blocks have been used since for LRU order to evict them"
    else:
        why = "they are still in use, or no block has been taken since they were"
    message = f"{name} reuses {hit} of its tokens, but its first {owed} were committed, and {why}"
    message += "; if it evicts sooner by design, declare Rules(evicts_early=True)"
    raise Violation(_PROPERTY, f"{signature} in a full pool" if is_full else signature, message)


class Reuses(Check):
    """Under the Cache contract, where every allocation is seen."""

    name = _PROPERTY
    needs = (facts.Admitted, facts.Committed, facts.Released)
    waiver = staticmethod(reuse_waiver)

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        config = context.config
        self._blocks_on_all_tiers = max(config.capacities) + config.host_blocks + config.disk_blocks
        self._spec = new_spec(context)
        self._is_excused = False

    @property
    def may_have_evicted(self) -> bool:
        """Whether a pool may have been full since the last clear."""
        return self._spec.may_have_evicted

    @hears(facts.Admitted)
    def _admitted(self, fact: facts.Admitted) -> None:
        reader, spec = fact.reader, self._spec
        owed = 0 if self._is_excused else spec.least_hit(reader.prefixes)
        judge_hit(self.context, reader.name, reader.start, owed, is_full=spec.may_have_evicted)
        spec.admit(reader.name, reader.prefixes, reader.start, priority=fact.priority)

    @hears(facts.Extended)
    def _extended(self, fact: facts.Extended) -> None:
        start, end = fact.reader.start, fact.reader.end
        counted_on_admission = min(end, fact.prompt_length)
        self._spec.grow(fact.reader.name, max(start, counted_on_admission), end)
        if start < fact.prompt_length:  # A later chunk may take its blocks only now.
            self._spec.refuse(min(end, fact.prompt_length) - start)

    @hears(facts.Drafted)
    def _drafted(self, fact: facts.Drafted) -> None:
        reader = fact.reader
        self._spec.grow(reader.name, reader.end - reader.drafts, reader.end, reader.drafts)

    @hears(facts.Refused)
    def _refused(self, fact: facts.Refused) -> None:
        self._spec.refuse(fact.end)
        if fact.call == "admit":
            self._spec.look_up_in_vain()

    @hears(facts.Answered)
    def _answered(self, fact: facts.Answered) -> None:
        if fact.answer is False and fact.call in ("speculate", "fork", "suspend", "resume"):
            self._spec.survivors.lose_idle_blocks()  # It may have evicted before it gave up.

    @hears(facts.Forked)
    def _forked(self, fact: facts.Forked) -> None:
        self._spec.grow(fact.child.name, 0, fact.child.end)

    @hears(facts.Moved)
    def _moved(self, fact: facts.Moved) -> None:
        self._spec.grow(fact.reader.name, 0, fact.reader.end)
        self._spec.survivors.unpin(fact.reader.name)
        self._spec.survivors.lose_idle_blocks()

    @hears(facts.Committed)
    def _committed(self, fact: facts.Committed) -> None:
        if self.context.rules.publishes_at == "commit":
            self._publish(fact, fact.reader.start)

    @hears(facts.Released)
    def _released(self, fact: facts.Released) -> None:
        if self.context.rules.publishes_at == "release" and not fact.is_abandoned:
            self._publish(fact, 0)
        computed = 0 if fact.is_abandoned else fact.reader.end
        self._spec.release(fact.reader.name, fact.reader.prefixes, computed)

    @hears(facts.Faulted, facts.Damaged)
    def _failed(self, fact: facts.Faulted | facts.Damaged) -> None:
        self._is_excused = True

    @hears(facts.Cleared)
    def _cleared(self, fact: facts.Cleared) -> None:
        self._is_excused = bool(fact.live)  # A busy clear may keep or drop anything.
        self._spec = new_spec(self.context)
        for reader in fact.live:
            self._spec.grow(reader.name, 0, reader.end)

    def _publish(self, fact: facts.Committed | facts.Released, start: int) -> None:
        reader, boundaries = fact.reader, self._spec.boundaries
        known_before = len(boundaries)
        self._spec.publish(reader.name, reader.prefixes, start, reader.end)
        if len(boundaries) > max(known_before, self._blocks_on_all_tiers):
            self.context.reached["evictions"] += 1  # More were published than can be kept.


class KeepsReusing(Check):
    """A probe that hits every time on a new instance still hits now and then on a used one."""

    name = _PROPERTY
    needs = (facts.Probed,)

    @hears(facts.Probed)
    def _probed(self, fact: facts.Probed) -> None:
        # Only the device of a cache that evicts as late as it can must give the hit in full.
        is_whole_hit_owed = fact.tier == "device" and not self.context.rules.evicts_early
        owed = fact.when_new if is_whole_hit_owed else min(fact.when_new, 1)
        if fact.when_used >= owed:
            return
        where = "" if fact.tier == "device" else f" once it has been pushed to the {fact.tier} tier"
        message = (
            f"a prompt that comes again{where} reuses {counted(fact.when_new, 'token')} on a new"
            f" instance, but at most {fact.when_used} on this one, in {fact.rounds} tries"
        )
        raise Violation(self.name, f"the {fact.tier} tier stops reusing", message)
