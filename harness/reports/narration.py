"""Say a case in words."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from kvproof.harness.cases.case import Breach, Case
from kvproof.harness.cases.ops import Schedule
from kvproof.harness.cases.results import Finding
from kvproof.harness.cases.wording import plural
from kvproof.reference.vocabulary import Group


class ToldStep(NamedTuple):
    """One op in words, and a line for each thing that happened inside it."""

    text: str
    details: list[str]


def describe_config(case: Case) -> str:
    """Say the contract and the config, leaving out what is turned off."""
    config = case.config
    parts = [f"{case.contract.title()} contract", f"block size {config.block_size}"]
    if case.contract != "tree":
        for group, blocks in zip(config.groups, config.capacities, strict=True):
            parts.append(f"{plural(blocks, 'block')} of {_describe_group(group)}")
    if config.host_blocks:
        parts.append(f"{config.host_blocks} host blocks")
    if config.disk_blocks:
        parts.append(f"{config.disk_blocks} disk blocks")
    if config.partial_reuse:
        parts.append("partial reuse")
    if config.events:
        parts.append("events")
    parts += [f"{name}={value}" for name, value in config.options.items()]
    return ", ".join(parts)


def _describe_group(group: Group) -> str:
    if group.kind == "full":
        return "full attention"
    if group.kind == "state":
        return "recurrent state"
    window = f"a window of {group.window}"
    return f"{window} with {group.sinks} sinks" if group.sinks else window


def describe_steps(case: Case, notes: Sequence[str], breach: Breach | None) -> list[str]:
    """Say each op with its result, and then what the checks that end a case did before a breach."""
    steps = [
        f"{op.describe()} ({note})" if note else op.describe()
        for op, note in zip(case.ops, notes, strict=False)
    ]
    if breach:
        steps += [f"{op.describe()} (as every case ends)" for op in breach.ending]
    return steps


def told_steps(finding: Finding) -> list[ToldStep]:
    """Return the steps of a finding, each with its details."""
    return with_details(finding.case, finding.notes, finding.breach, finding.details)


def with_details(
    case: Case, notes: Sequence[str], breach: Breach | None, details: Sequence[list[str]]
) -> list[ToldStep]:
    """Like `describe_steps`. A note that only sums up the details gives way to them."""
    short_notes = list(notes)
    for at, (op, lines) in enumerate(zip(case.ops[: len(notes)], details, strict=False)):
        if lines and isinstance(op, Schedule):
            short_notes[at] = ""
    texts = describe_steps(case, short_notes, breach)
    pairs = zip_longest(texts, details[: len(texts)])
    return [ToldStep(text, lines or []) for text, lines in pairs]
