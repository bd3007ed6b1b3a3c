"""Name all that a search of a target leaves unchecked, each as `what (why)`."""

from collections.abc import Iterator, Mapping

from kvproof.harness.cases.case import Contract
from kvproof.harness.cases.profile import CAPABILITIES_USED, Profile, methods_of
from kvproof.harness.cases.violation import PROPERTIES
from kvproof.harness.properties.check import is_declared
from kvproof.harness.properties.facts import CAPABILITY_OF
from kvproof.harness.properties.judge import checks_for
from kvproof.reference.contracts import ALL_CAPABILITIES, LOOP_CAPABILITIES
from kvproof.reference.target import Rules

_CONTRACTS: tuple[Contract, ...] = ("tree", "cache", "scheduler")

# The rules that widen what is drawn, or what is demanded, and that no one check stands for.
_PROMPT_RULES = ("scope_fields", "extra_ids", "media")
_POOL_RULES = ("priorities", "lower_tiers", "partial_reuse", "evicts_lru", "live_requests_max")
_RULES_OF: Mapping[Contract, tuple[str, ...]] = {
    "tree": (*_PROMPT_RULES, "short_blocks"),
    "cache": (*_PROMPT_RULES, *_POOL_RULES, "abandons", "clears_while_busy", "exact"),
    "scheduler": (*_PROMPT_RULES, *_POOL_RULES, "context_length", "preallocates", "keeps_slots"),
}


def skipped(profile: Profile) -> list[str]:
    """Name each property, check, capability and rule that the target gives no hold on."""
    entries = list(_properties_of_other_contracts(profile))
    for contract in profile.contracts:
        entries += _checks(profile, contract)
    for contract in profile.contracts:
        entries += _capabilities(profile, contract)
    for contract in profile.contracts:
        entries += [f"{name} (not declared in Rules)" for name in _rules(profile.rules, contract)]
    return list(dict.fromkeys(entries))


def _properties_of_other_contracts(profile: Profile) -> Iterator[str]:
    for name in PROPERTIES:
        judged_under = [c for c in _CONTRACTS if name in {check.name for check in checks_for(c)}]
        if not set(judged_under) & set(profile.contracts):
            yield f"{name} (needs the {judged_under[0].title()} contract)"


def _checks(profile: Profile, contract: Contract) -> Iterator[str]:
    for check in checks_for(contract):
        if waiver := check.waiver(profile.rules):
            yield f"{check.name} ({waiver})"
        if check.title is None:
            continue
        lacking = [f"Rules.{name}" for name in check.undeclared(profile.rules)]
        for kind in check.needs:
            capability = CAPABILITY_OF.get(kind)
            if capability and capability not in profile.capabilities[contract]:
                lacking += methods_of(ALL_CAPABILITIES[capability])
        if lacking:
            yield f"{_whose(profile, contract)}{check.title} (needs {' and '.join(lacking)})"


def _capabilities(profile: Profile, contract: Contract) -> Iterator[str]:
    has, used, whose = (
        profile.capabilities[contract],
        CAPABILITIES_USED[contract],
        _whose(profile, contract),
    )
    for name in used:
        if name not in has:
            yield f"{whose}{methods_of(ALL_CAPABILITIES[name])[0]} (the adapter does not offer it)"
    if "loop" in has:
        used += tuple(LOOP_CAPABILITIES)
    for name in sorted(has - set(used)):
        method = methods_of(ALL_CAPABILITIES[name])[0]
        yield f"{whose}{method} (the {contract.title()} contract does not call it)"


def _rules(rules: Rules, contract: Contract) -> Iterator[str]:
    names = list(_RULES_OF[contract])
    if contract != "tree":
        kinds = {kind for layout in rules.layouts for kind in layout}
        yield from (f"{kind} groups" for kind in ("window", "state") if kind not in kinds)
        if "window" in kinds:
            names += ["sinks", "keeps_windows"]
        if "state" in kinds:
            names.append("keeps_states")
        if rules.lower_tiers:
            names.append("offloads")
    yield from (name for name in names if not is_declared(rules, name))


def _whose(profile: Profile, contract: Contract) -> str:
    """Tell a scheduler's entries from those of a cache in the same target."""
    is_ambiguous = contract == "scheduler" and "cache" in profile.contracts
    return "the scheduler's " if is_ambiguous else ""
