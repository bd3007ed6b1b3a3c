"""What a target can do, and so which cases it can run and what a search of it must reach."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from kvproof.harness.cases import ops
from kvproof.harness.cases.case import Case, Contract
from kvproof.harness.cases.configs import block_sizes
from kvproof.harness.cases.prompts import PromptData, ScopeData
from kvproof.reference.target import Rules
from kvproof.reference.vocabulary import Config

CAPABILITY_OF_OP: dict[type, str] = {
    ops.Speculate: "speculate",
    ops.Fork: "fork",
    ops.Suspend: "suspend",
    ops.Resume: "suspend",
    ops.Shutdown: "shutdown",
    ops.Fault: "faults",
    ops.Deliver: "deliver",
    ops.Damage: "disk",
    ops.Load: "loads",
}


@dataclass(frozen=True)
class Profile:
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
            "scoped_hits": rules.scope_fields,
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
            "resumes": "suspend" in has and rules.lower_tiers,
            "priorities": rules.priorities,
            "late_copies": "deliver" in has,
            "disk_damage": "disk" in has,
            "events": "events" in has,
            "weights_updates": True,
            "faults": rules.fault_points,
        }
        return [name for name, is_supported in supported.items() if is_supported]

    def must_reach(self) -> list[str]:
        wanted = ["hits", "clears", *self.rules.must_reach]
        if "scheduler" in self.contracts:
            wanted += ["finished", "aborts", "batches"]
            wanted += (
                ["late_loads", "failed_loads"] if "loads" in self.capabilities["scheduler"] else []
            )
        if "tree" in self.contracts:
            wanted += ["removals", "interruptions"]
        if "cache" in self.contracts:
            wanted += ["evictions", "refusals", "releases", "batches", *self.features()]
            wanted += ["interruptions"] if self.rules.abandons else []
            wanted += [f"fault:{point}" for point in self.rules.fault_points]
        return list(dict.fromkeys(wanted))

    def skipped(self) -> list[str]:
        """Name each property, or part of one, that needs something which the target lacks."""
        offered = {name for contract in self.contracts for name in _PROPERTIES_OF[contract]}
        skipped = [
            f"{name} (needs the {'Scheduler' if name == 'progress' else 'Cache'} contract)"
            for name in (*_PROPERTIES_OF["cache"], "progress")
            if name not in offered
        ]
        if "cache" not in self.contracts:
            return skipped
        needs = {
            "events (needs take_events and entries)": "events",
            "no-leak's counter check (needs counters)": "counters",
            "bounded's link check (needs links)": "links",
        }
        skipped += ["reuses (the rules say that it evicts early)"] * self.rules.evicts_early
        return skipped + [
            name for name, needed in needs.items() if needed not in self.capabilities["cache"]
        ]

    def lacks(self, case: Case) -> list[str]:
        """Name what the case needs and the target does not offer."""
        if case.contract not in self.contracts:
            return [f"the {case.contract.title()} contract"]
        lacking = [*self._config_lacks(case.contract, case.config)]
        for op in case.ops:
            lacking += self._op_lacks(op, case)
        return list(dict.fromkeys(lacking))

    def _config_lacks(self, contract: Contract, config: Config) -> Iterator[str]:
        rules, has_pool = self.rules, contract != "tree"
        layout = tuple(group.kind for group in config.groups)
        needs = {
            f"block size {config.block_size}": config.block_size not in block_sizes(rules, layout),
            f"{' and '.join(layout)} groups": has_pool and layout not in map(tuple, rules.layouts),
            "a pool this small": has_pool and min(config.capacities) <= rules.headroom_blocks,
            "sink tokens": any(group.sinks for group in config.groups) and not rules.sinks,
            "a host tier": config.host_blocks and "host" not in rules.lower_tiers,
            "a disk tier": config.disk_blocks and "disk" not in rules.lower_tiers,
            "partial reuse": config.partial_reuse and not rules.partial_reuse,
            "events": config.events and "events" not in self.capabilities[contract],
        }
        return (name for name, is_lacking in needs.items() if is_lacking)

    def _op_lacks(self, op: ops.Op, case: Case) -> Iterator[str]:
        rules = self.rules
        capability = CAPABILITY_OF_OP.get(type(op))
        capability = "loads" if getattr(op, "external", 0) else capability
        if capability and capability not in self.capabilities[case.contract]:
            yield capability
        if isinstance(op, ops.Fault) and op.point not in rules.fault_points:
            yield f"the fault point {op.point}"
        if getattr(op, "budget", None) and not rules.chunked_prefill:
            yield "chunked prefill"
        prompt: PromptData | None = getattr(op, "prompt", None)
        scope: ScopeData = getattr(prompt or op, "scope", ScopeData())
        for name, value in scope.build()._asdict().items():
            if value is not None and name not in rules.scope_fields:
                yield name
        last = op.prompts()[-1] if isinstance(op, ops.Repeat) else prompt or op
        if max(getattr(last, "tokens", (0,))) > rules.token_max:
            yield f"token ids above {rules.token_max}"
        if prompt:
            is_short = len(prompt.tokens) % case.config.block_size
            yield from ["extra ids"] if prompt.extra_ids and not rules.extra_ids else []
            yield from ["media"] if prompt.media and not rules.media else []
            if isinstance(op, ops.Attach) and is_short and not rules.short_blocks:
                yield "short blocks"


_PROPERTIES_OF = {
    "tree": (),
    "cache": ("right-kv", "sole-writer", "no-leak", "reuses", "admits", "bounded", "events"),
    "scheduler": ("right-kv", "sole-writer", "no-leak", "progress"),
}
