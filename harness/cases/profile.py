"""What a target can do, and so which cases it can run and what a search of it must reach."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from kvproof.harness.cases.case import Case, Contract
from kvproof.harness.cases.configs import block_sizes, layout_of
from kvproof.harness.cases.ops import Needs
from kvproof.reference.target import Rules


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

    def must_reach(self) -> list[str]:
        """Name the counts in `reached` without which a search is inconclusive."""
        wanted = ["hits", "clears", *self.rules.must_reach]
        if "scheduler" in self.contracts:
            wanted += ["finished", "aborts", "batches"]
            if "loads" in self.capabilities["scheduler"]:
                wanted += ["late_loads", "failed_loads"]
        if "tree" in self.contracts:
            wanted += ["removals", "interruptions"]
        if "cache" in self.contracts:
            wanted += ["evictions", "refusals", "releases", "batches", *self.features()]
            if self.rules.abandons:
                wanted.append("interruptions")
            wanted += [f"fault:{point}" for point in self.rules.fault_points]
        return list(dict.fromkeys(wanted))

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
        if needs.capability and needs.capability not in self.capabilities[case.contract]:
            yield needs.capability
        if needs.fault_point is not None and needs.fault_point not in rules.fault_points:
            yield f"the fault point {needs.fault_point}"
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
