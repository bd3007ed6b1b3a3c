"""What a target can do, and so which cases it can run and what a search of it must reach."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from kvproof.harness.cases.case import Case, Contract
from kvproof.harness.cases.configs import block_sizes, layout_of
from kvproof.harness.cases.ops import Needs
from kvproof.harness.cases.wording import counted
from kvproof.reference.contracts import CAPABILITIES, SCHEDULER_CAPABILITIES
from kvproof.reference.target import Rules

CAPABILITIES_USED: Mapping[Contract, tuple[str, ...]] = {
    "tree": ("snapshot",),
    "cache": tuple(name for name in CAPABILITIES if name != "loads"),
    "scheduler": ("counters", "audit", "events", "loads", "statistics", *SCHEDULER_CAPABILITIES),
}
"""The optional methods that each contract calls."""

_COUNT_OF_REQUESTS_SERVED = {"tree": "attaches", "cache": "releases", "scheduler": "finished"}
_COUNT_OF_METHOD = {"abort": "aborts", "clear": "clears", "samples": "samples"}
_SERVED_MIN = 20
# A search with none of one of these has not tested a cache, however that is deployed.
_ESSENTIAL = ("hits", "clears", "removals", "finished", "aborts", "evictions", "releases")

_Counts = Mapping[Contract, Mapping[str, int]]


def methods_of(protocol: type) -> list[str]:
    """Name the methods of a contract or of a capability."""
    return [name for name in vars(protocol) if not name.startswith("_")]


@dataclass(frozen=True)
class Profile:
    """The rules that a target declares, and the optional methods that its instances have."""

    contracts: tuple[Contract, ...]
    rules: Rules
    capabilities: Mapping[Contract, frozenset[str]]

    def features(self) -> list[str]:
        """Name the count in `reached` that shows each optional feature of the Cache at work."""
        if "cache" not in self.contracts:
            return []
        rules, has = self.rules, self.capabilities["cache"]
        kinds = {kind for layout in rules.layouts for kind in layout}
        supported = {
            "scoped_hits": bool(rules.scope_fields),
            "extra_id_hits": rules.extra_ids,
            "media_hits": rules.media,
            "window_hits": "window" in kinds,
            "sink_hits": rules.sinks,
            "state_hits": "state" in kinds,
            "hybrid_hits": any(len(layout) > 1 for layout in rules.layouts),
            "partial_hits": rules.partial_reuse and max(rules.block_sizes) > 1,
            "forks": "fork" in has,
            "rejected_drafts": "speculate" in has,
            "unsampled_tokens": "overlap" in has,
            "overlapped_commits": "overlap" in has,
            "chunked_prefills": rules.chunked_prefill,
            "preemptions": True,
            "host_hit_blocks": "host" in rules.lower_tiers,
            "disk_hit_blocks": "disk" in rules.lower_tiers,
            "resumes": "suspend" in has and bool(rules.lower_tiers),
            "priorities": rules.priorities,
            "late_copies": "deliver" in has,
            "disk_damage": "disk" in has,
            "events": "events" in has,
            "weights_updates": True,
            "faults": bool(rules.fault_points),
        }
        return [name for name, is_supported in supported.items() if is_supported]

    def doubts(self, reached: _Counts, excused: Collection[str] = ()) -> list[str]:
        """Say why a search with these counts is too thin for a pass, if it is."""
        doubts = []
        for contract in self.contracts:
            under = f" under the {contract.title()} contract" if len(self.contracts) > 1 else ""
            for doubt in self._doubts_under(contract, Counter(reached.get(contract, {})), excused):
                doubts.append(f"the search{under} {doubt}")
        if unreached := [name for name in self._own_unreached(reached) if name not in excused]:
            doubts.append(f"the search never reached: {', '.join(unreached)}")
        return doubts

    def optional_counts(self) -> set[str]:
        """Name the counts that a pass needs, but that one deployment of the target may lack."""
        wanted = {name for contract in self.contracts for name in self.must_reach(contract)}
        return wanted.union(self.rules.must_reach).difference(_ESSENTIAL)

    def unreached(self, reached: _Counts, among: Collection[str]) -> list[str]:
        """Name those of some counts that a pass needs, and that a search left at 0."""
        names = self._own_unreached(reached)
        for contract in self.contracts:
            counts = reached.get(contract, {})
            names += [name for name in self.must_reach(contract) if not counts.get(name)]
        return [name for name in dict.fromkeys(names) if name in among]

    def _own_unreached(self, reached: _Counts) -> list[str]:
        """A target's own counts may come from any of its contracts."""
        seen = {name for counts in reached.values() for name, count in counts.items() if count}
        return [name for name in self.rules.must_reach if name not in seen]

    def must_reach(self, contract: Contract) -> list[str]:
        """Name the counts in one contract's `reached` without which a search is inconclusive."""
        wanted = ["hits", "clears"]
        if contract == "tree":
            wanted += ["removals", "interruptions"]
        if contract == "scheduler":
            wanted += ["finished", "aborts", "batches", "samples"]
            if "loads" in self.capabilities["scheduler"]:
                wanted += ["late_loads", "failed_loads"]
        if contract == "cache":
            wanted += ["evictions", "refusals", "releases", "batches", *self.features()]
            if self.rules.abandons:
                wanted.append("interruptions")
            wanted += [f"fault:{point}" for point in self.rules.fault_points]
        ruled_out = self._ruled_out(contract)
        return [name for name in wanted if name not in ruled_out]

    def _ruled_out(self, contract: Contract) -> set[str]:
        """Name the counts that a target's own rules and methods put out of any search's reach."""
        rules, names = self.rules, set()
        if contract == "scheduler":
            has = self.capabilities[contract]
            names |= {count for method, count in _COUNT_OF_METHOD.items() if method not in has}
            keeps_a_window = rules.keeps_windows or rules.keeps_checkpoints
            if not keeps_a_window and all("window" in layout for layout in rules.layouts):
                names.add("hits")  # Many engines turn their prefix cache off for a window.
        if rules.live_requests_max == 1:
            names |= {"batches", "forks"}
        if rules.ring_windows and not rules.keeps_windows and contract != "tree":
            # A ring is one request's own, so a layout with one has nothing to share.
            shareable = [layout for layout in rules.layouts if "window" not in layout]
            names |= {"window_hits", "sink_hits"}
            if not any(len(layout) > 1 for layout in shareable):
                names.add("hybrid_hits")
            if not shareable:
                names |= {"hits", *(name for name in self.features() if "_hit" in name)}
        return names

    def _doubts_under(
        self, contract: Contract, reached: Counter[str], excused: Collection[str]
    ) -> Iterator[str]:
        wanted = [name for name in self.must_reach(contract) if name not in excused]
        if unreached := [name for name in wanted if not reached[name]]:
            yield f"never reached: {', '.join(unreached)}"
        served = _COUNT_OF_REQUESTS_SERVED[contract]
        if 0 < reached[served] < _SERVED_MIN:
            yield f"was too thin: {served} is {reached[served]}, and a pass needs {_SERVED_MIN}"
        if refusals := reached["doubtful_refusals"]:
            yield (
                f"saw {counted(refusals, 'refusal')} of a request that needs at most half of the"
                " pool, and that a larger pool takes; declare Rules(context_length=...)"
            )

    def lacks(self, case: Case) -> list[str]:
        """Name what the case needs and the target does not offer."""
        if case.contract not in self.contracts:
            return [f"the {case.contract.title()} contract"]
        lacking = list(self._config_lacks(case))
        for op in case.ops:
            lacking += self._op_lacks(op.needs(), case)
        return list(dict.fromkeys(lacking))

    def _config_lacks(self, case: Case) -> Iterator[str]:
        rules, config = self.rules, case.config
        layout = layout_of(config)
        has_pool = case.contract != "tree"
        if config.block_size not in block_sizes(rules, layout):
            yield f"block size {config.block_size}"
        if has_pool and layout not in map(tuple, rules.layouts):
            yield f"{' and '.join(layout)} groups"
        if has_pool and min(config.capacities) <= rules.headroom_blocks:
            yield "a pool this small"
        if any(group.sinks for group in config.groups) and not rules.sinks:
            yield "sink tokens"
        if config.host_blocks and "host" not in rules.lower_tiers:
            yield "a host tier"
        if config.disk_blocks and "disk" not in rules.lower_tiers:
            yield "a disk tier"
        if config.partial_reuse and not rules.partial_reuse:
            yield "partial reuse"
        if config.events and "events" not in self.capabilities[case.contract]:
            yield "events"

    def _op_lacks(self, needs: Needs, case: Case) -> Iterator[str]:
        rules = self.rules
        has = self.capabilities[case.contract]
        if needs.capability and needs.capability not in has:
            yield needs.capability
        method = needs.scheduler_method
        if case.contract == "scheduler" and method and method not in has:
            yield methods_of(SCHEDULER_CAPABILITIES[method])[0]
        if needs.fault_point is not None and needs.fault_point not in rules.fault_points:
            yield f"the fault point {needs.fault_point}"
        yield from (f"the flag {flag}" for flag in needs.flags if flag not in rules.request_flags)
        if needs.chunked_prefill and not rules.chunked_prefill:
            yield "chunked prefill"
        for name, value in needs.scope.build()._asdict().items():
            if value is not None and name not in rules.scope_fields:
                yield name
        if needs.largest_token > rules.token_max:
            yield f"token ids above {rules.token_max}"
        if needs.extra_ids and not rules.extra_ids:
            yield "extra ids"
        if needs.media and not rules.media:
            yield "media"
        if needs.stored_length % case.config.block_size and not rules.short_blocks:
            yield "short blocks"
