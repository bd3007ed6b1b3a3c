"""Word a finding's cause: what its check saw, and what is special about the case that shows it.

A shrunk case keeps only what its bug needs, so what is still special in it points to the bug.
"""

from collections.abc import Iterable, Iterator

from kvproof.harness.cases import ops
from kvproof.harness.cases.ops import Kind, Op
from kvproof.reference.vocabulary import Config

# A place in the target's code says more than any case can.
_PROPERTIES_WITH_A_PLACE = ("terminates", "no-crash")
_BETWEEN = "; "
_NEEDS = "needs "
_NOTHING = "nothing special"
_SPECIAL_OPS: dict[Kind, str] = {
    ops.Abort: "an abort",
    ops.Clear: "a clear",
    ops.Close: "a closed session",
    ops.Damage: "a damaged disk",
    ops.Deliver: "a late copy",
    ops.Fork: "a fork",
    ops.Launch: "a step in flight",
    ops.Pause: "a pause",
    ops.Remove: "a removal",
    ops.Sleep: "a sleep",
    ops.Speculate: "drafts",
    ops.Suspend: "a suspend",
}


def cause_of(property: str, clue: str, config: Config, case_ops: Iterable[Op]) -> str:
    """Join what a check saw, which may be nothing, with the circumstances of its case."""
    if property in _PROPERTIES_WITH_A_PLACE:
        return clue
    needs = _NEEDS + (", ".join(sorted(circumstances(config, case_ops))) or _NOTHING)
    return clue + _BETWEEN + needs if clue else needs


def clue_in(cause: str) -> str:
    """Return the part of a cause that its check gave, which does not wait for shrinking."""
    return "" if cause.startswith(_NEEDS) else cause.partition(_BETWEEN + _NEEDS)[0]


def circumstances(config: Config, case_ops: Iterable[Op]) -> frozenset[str]:
    """Name all that a case has beyond plain requests to one group with full attention."""
    return frozenset((*_special_in_config(config), *_special_in_ops(case_ops)))


def _special_in_config(config: Config) -> Iterator[str]:
    for group in config.groups:
        if group.kind != "full":
            yield f"a {group.kind} group"
        if group.sinks:
            yield "sinks"
    if len(config.groups) > 1 and all(group.kind == "full" for group in config.groups):
        yield "several groups"
    if config.host_blocks:
        yield "a host tier"
    if config.disk_blocks:
        yield "a disk tier"
    if config.partial_reuse:
        yield "partial reuse"
    for name in config.options:
        yield f"the option {name}"


def _special_in_ops(case_ops: Iterable[Op]) -> Iterator[str]:
    for op in case_ops:
        if isinstance(op, ops.Fault):
            yield f"a fault at {op.point}"
        elif isinstance(op, ops.Submit):
            yield from (f"the flag {flag}" for flag in op.flags)
            if op.samples:
                yield "parallel samples"
        elif isinstance(op, ops.Load) and op.fails:
            yield "a failed load"
        elif isinstance(op, ops.Schedule) and op.lags:
            yield "a device that lags"
        elif type(op) in _SPECIAL_OPS:
            yield _SPECIAL_OPS[type(op)]
