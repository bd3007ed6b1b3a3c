"""Make a case that is near another: in its ops, its options or its sizes."""

from collections.abc import Sequence
from dataclasses import replace

from msgspec.structs import replace as replace_in_op

from kvproof.harness.cases import ops
from kvproof.harness.cases.case import Case
from kvproof.harness.cases.ops import Op
from kvproof.harness.cases.profile import Profile
from kvproof.harness.search.choices import Choose, pick, sometimes
from kvproof.harness.search.draws import draw_config, with_options_in_effect
from kvproof.reference.target import Rules
from kvproof.reference.vocabulary import Config, Group

Ops = tuple[Op, ...]

_OPTIONS_PER_REDRAWN = (16, 8, 4, 2)
_NUDGES = (-1, 1, -2, 2)
_USABLE_BLOCKS_MIN = 2
_WINDOW_MIN = 2
_DISTANCE_MAX = 4
_RUN_MAX = 4


def with_other_config(choose: Choose, case: Case, profile: Profile) -> Case:
    """Change some of its options, or a size. If the target cannot run that, change nothing."""
    config, rules = case.config, profile.rules
    drawn = draw_config(choose, profile, case.contract)
    if case.contract == "tree":
        config = drawn
    elif rules.options and sometimes(choose):
        config = _with_some_options_of(choose, drawn, config)
    elif sometimes(choose):
        config = _nudged(choose, config, rules)
    else:
        config = _with_one_part_of(choose, drawn, config)
    mutant = replace(case, config=with_options_in_effect(config, rules))
    return case if profile.lacks(mutant) else mutant


def _with_some_options_of(choose: Choose, donor: Config, config: Config) -> Config:
    one_in = pick(choose, _OPTIONS_PER_REDRAWN)
    taken = {name: value for name, value in donor.options.items() if sometimes(choose, one_in)}
    return replace(config, options={**config.options, **taken})


def _with_one_part_of(choose: Choose, donor: Config, config: Config) -> Config:
    parts = (
        ("num_blocks",),
        ("block_size",),
        ("groups", "num_blocks"),
        ("host_blocks", "disk_blocks"),
        ("events", "partial_reuse"),
    )
    return replace(config, **{name: getattr(donor, name) for name in pick(choose, parts)})


def _nudged(choose: Choose, config: Config, rules: Rules) -> Config:
    """Move each size by a little, or not at all. Only what exists is moved, and it still exists."""

    def near(size: int, least: int) -> int:
        return max(size + pick(choose, _NUDGES), least) if size and sometimes(choose) else size

    def near_group(group: Group) -> Group:
        return replace(group, window=near(group.window, _WINDOW_MIN))

    return replace(
        config,
        num_blocks=near(config.num_blocks, _USABLE_BLOCKS_MIN + rules.headroom_blocks),
        host_blocks=near(config.host_blocks, 1),
        disk_blocks=near(config.disk_blocks, 1),
        groups=tuple(map(near_group, config.groups)),
    )


def cut(choose: Choose, case_ops: Ops) -> Ops:
    """Leave out a few neighbours."""
    start = choose(len(case_ops) + 1)
    return case_ops[:start] + case_ops[start + 1 + choose(_RUN_MAX) :]


def reordered(choose: Choose, case_ops: Ops) -> Ops:
    """Move some ops a little later, such as the end of a copy past the steps that followed it."""
    moved = list(case_ops)
    for _ in range(1 + choose(1 + len(moved) // _DISTANCE_MAX) if moved else 0):
        at = choose(len(moved))
        moved.insert(at + 1 + choose(_DISTANCE_MAX), moved.pop(at))
    return tuple(moved)


def spliced(choose: Choose, first: Ops, second: Ops) -> Ops:
    """Return the start of one case, and then the end of another."""
    head = first[: choose(len(first) + 1)]
    return head + with_new_names(second[choose(len(second) + 1) :], after=head)


def with_new_names(case_ops: Ops, after: Sequence[Op]) -> Ops:
    """Rename the requests that these ops start, so that they clash with none that came before."""
    suffix = f".{len(after)}"
    names: dict[str | None, str] = {}
    renamed: list[Op] = []
    for op in case_ops:
        if isinstance(op, ops.Admit | ops.Submit):
            names[op.request] = op.request + suffix
        if isinstance(op, ops.Fork):
            names[op.child] = op.child + suffix
            op = replace_in_op(op, child=names[op.child])
        if op.subject() in names:
            op = replace_in_op(op, request=names[op.subject()])
        renamed.append(op)
    return tuple(renamed)


def with_drawn_options_only(case: Case, rules: Rules) -> Case:
    """A stored case may be older than an option's values, or from a run with other pins."""
    options = {
        name: value
        for name, value in case.config.options.items()
        if value in rules.options.get(name, ())
    }
    return replace(case, config=replace(case.config, options=options))
