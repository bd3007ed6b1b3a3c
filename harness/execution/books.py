"""Ask a Cache for whatever it shows of itself, and hand that to the checks."""

from collections import Counter

from kvproof.harness.cases.configs import slots_in
from kvproof.harness.cases.prompts import PromptData, ScopeData
from kvproof.harness.execution.batching import Stepper
from kvproof.harness.execution.door import Calls
from kvproof.harness.properties import accounting
from kvproof.harness.properties.events import Router
from kvproof.harness.properties.exactness import check_result, check_snapshot
from kvproof.reference.target import Rules
from kvproof.reference.vocabulary import Config, Entry, Event, Link

_REQUESTS_TO_SEE_GROWTH = 200
_NO_SCOPE = ScopeData()


class Books:
    def __init__(
        self, calls: Calls, stepper: Stepper, rules: Rules, config: Config, reached: Counter[str]
    ) -> None:
        self._calls = calls
        self._stepper = stepper
        self._rules = rules
        self._config = config
        self._reached = reached
        self._router = Router(needs_tokens=rules.exact) if config.events else None
        self._faults_audited = 0

    def check(self, after: str, cleared: bool = False) -> None:
        """The checks that follow every op."""
        calls, idle = self._calls, not self._stepper.live
        if "counters" in calls.has:
            counters = calls.call("counters")
            accounting.check_counters(counters, after, idle, cleared and idle)
            if calls.spec:
                check_result("counters", [*counters.values()], [*calls.spec.counters().values()])
        if "snapshot" in calls.has and (calls.spec or (cleared and idle)):
            check_snapshot(
                calls.call("snapshot"), calls.spec.snapshot() if calls.spec else {}, after
            )
        if self._router:
            faults = calls.failpoints.count
            entries = calls.items("entries", Entry)
            self._reached["events"] += self._router.replay(
                calls.items("take_events", Event), self._stepper.sequences
            )
            if calls.failpoints.count == faults:  # A listener that is still down has missed some.
                self._router.check(entries)
            if self._rules.exact and "counters" in calls.has:
                in_tree = sum(pool.shared + pool.cached for pool in counters.values())
                check_result("the number of entries", len(entries), in_tree)
        if calls.failpoints.count != self._faults_audited:
            self._faults_audited = calls.failpoints.count
            self._stepper.notice_faults()
            self.check_structure()

    def check_structure(self) -> None:
        """The slower checks, for the end of a case and for the moment after a fault."""
        calls = self._calls
        if "audit" in calls.has:
            accounting.check_audit(calls.listing("audit"))
        if "links" in calls.has and [group.kind for group in self._config.groups] == ["full"]:
            running = [request for request in self._stepper.live.values() if not request.suspended]
            for request in running:
                self._stepper.locate(request)
            accounting.check_links(calls.items("links", Link), running, self._config.block_size)

    def check_idle(self) -> None:
        self.check_structure()
        if len(self._stepper.sequences) >= _REQUESTS_TO_SEE_GROWTH:
            config, calls = self._config, self._calls
            fresh = accounting.count_references(calls.build())
            growth = accounting.count_references(calls.cache) - fresh
            accounting.check_growth(growth, self._rules.references_per_token * slots_in(config))

    def shut_down(self) -> None:
        self._calls.call("shutdown")
        if self._rules.exact and "counters" in self._calls.has:
            counters = self._calls.call("counters")
            accounting.check_counters(counters, "shutdown", idle=True, cleared=True)

    def count_admission(self, prompt: PromptData, hit: int, is_chunked: bool) -> None:
        reached, groups = self._reached, self._config.groups
        if is_chunked:
            reached["chunked_prefills"] += 1
        if prompt.priority:
            reached["priorities"] += 1
        if not hit:
            return
        features = {
            "hits": True,
            "partial_hits": hit % self._config.block_size,
            "scoped_hits": prompt.scope != _NO_SCOPE,
            "extra_id_hits": any(prompt.extra_ids[:hit]),
            "media_hits": prompt.media and prompt.media[0].offset < hit,
            "hybrid_hits": len(groups) > 1,
            "window_hits": any(0 < group.window <= hit for group in groups),
            "sink_hits": any(group.sinks and group.window <= hit for group in groups),
            "state_hits": any(group.kind == "state" for group in groups),
        }
        reached.update(name for name, happened in features.items() if happened)

    def count_reached(self) -> None:
        for point, count in self._calls.failpoints.fired.items():
            self._reached.update({f"fault:{point}": count, "faults": count, "interruptions": count})
        if "statistics" in self._calls.has:
            self._reached.update(self._calls.call("statistics"))
