"""Say a config and its ops in words."""

from collections.abc import Sequence

from kvproof.harness.cases import ops
from kvproof.harness.cases.case import Breach, Case
from kvproof.harness.cases.ops import Op, name_of
from kvproof.harness.cases.prompts import PromptData, ScopeData
from kvproof.harness.cases.wording import describe_scope, describe_symbols
from kvproof.reference.vocabulary import Group


def describe_config(case: Case) -> str:
    config = case.config
    parts = [f"{case.contract.title()} contract", f"block size {config.block_size}"]
    if case.contract != "tree":
        parts += map(_describe_group, config.groups, config.capacities)
    parts += [f"{config.host_blocks} host blocks"] if config.host_blocks else []
    parts += [f"{config.disk_blocks} disk blocks"] if config.disk_blocks else []
    parts += ["partial reuse"] if config.partial_reuse else []
    parts += ["events"] if config.events else []
    return ", ".join(parts + [f"{name}={value}" for name, value in config.options.items()])


def _describe_group(group: Group, blocks: int) -> str:
    sinks = f" with {group.sinks} sinks" if group.sinks else ""
    kinds = {
        "full": "full attention",
        "window": f"a window of {group.window}{sinks}",
        "state": "recurrent state",
    }
    return f"{blocks} block{'s' * (blocks != 1)} of {kinds[group.kind]}"


def _prompt(prompt: PromptData) -> str:
    scope = f" with {describe_scope(prompt.scope.build())}" if prompt.scope != ScopeData() else ""
    priority = f" at priority {prompt.priority}" if prompt.priority else ""
    return f"{describe_symbols(prompt.build().symbols())}{scope}{priority}"


def describe_op(op: Op) -> str:
    budget = f", {limit} tokens a step" if (limit := getattr(op, "budget", None)) else ""
    step = f"{budget}, {'leaving the step open' if getattr(op, 'batched', False) else 'and step'}"
    match op:
        case ops.AddRoot():
            return (
                f"add_or_get_existing for {describe_scope(op.scope.build())},"
                " and stop before attaching"
            )
        case ops.Attach() | ops.Remove():
            return f"{name_of(op)} {_prompt(op.prompt)}"
        case ops.Match():
            return f"match {_prompt(op.prompt)}{', in part' * op.partial}"
        case ops.Admit():
            return f"admit {op.request}: {_prompt(op.prompt)}{step}"
        case ops.Extend():
            return f"extend {op.request} by {describe_symbols(op.tokens)}{step}"
        case ops.Speculate():
            return (
                f"extend {op.request} by [{op.token}] with drafts {describe_symbols(op.drafts)},"
                f" {op.accepted} to be accepted{step}"
            )
        case ops.Fork():
            return f"fork {op.request} into {op.child}"
        case ops.Preempt():
            return f"preempt {op.request}, admit it again{step}"
        case ops.Clear():
            return (
                f"{'preempt all and ' * op.preempt}clear{', and load new weights' * op.new_weights}"
            )
        case ops.Submit():
            outside = f", with {op.external} tokens in the outside store" if op.external else ""
            return (
                f"submit {op.request}: {_prompt(op.prompt)},"
                f" to generate {describe_symbols(op.output)}{' and stop' * op.stops}{outside}"
            )
        case ops.Schedule():
            drafts = f", accepting up to {op.accepted} drafts" if op.accepted else ""
            return (
                f"run {op.steps} step{'s' * (op.steps > 1)}{drafts}"
                f"{', the last still in flight' * op.in_flight}"
            )
        case ops.Load():
            return f"{'fail' if op.fails else 'finish'} the load of {op.request}"
        case ops.Fault():
            return (
                f"make {op.point} fail {'from' if op.lasting else 'on'} its use number"
                f" {op.after + 1}"
            )
        case ops.Deliver():
            return f"complete copy {op.index} of those in flight"
        case ops.Damage():
            return f"{op.how} the disk tier"
        case ops.Repeat():
            shapes = {
                "deep": "a chain of {:,} times",
                "long": "a prompt of {:,} times",
                "wide": "{:,} branches that end in",
            }
            return f"build {shapes[op.shape].format(op.times)} {describe_symbols(op.tokens)}"
    return f"{name_of(op)} {getattr(op, 'request', '')}".strip()


def describe_steps(case: Case, notes: Sequence[str], breach: Breach | None) -> list[str]:
    steps = [
        f"{describe_op(op)}{f' ({note})' if note else ''}"
        for op, note in zip(case.ops, notes, strict=False)
    ]
    return steps + [
        f"{describe_op(op)} (as every case ends)" for op in (breach.ending if breach else ())
    ]
