"""Check the type of what an adapter returns. A wrong one is its mistake, and no finding."""

import operator
from collections.abc import Iterable, Mapping, Sized
from dataclasses import replace
from numbers import Real
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, get_args

from kvproof.reference.device import Output
from kvproof.reference.target import UsageError
from kvproof.reference.vocabulary import Copy, Counters, Plan, Snapshot, Work

UNFINISHED = (CoroutineType, GeneratorType, AsyncGeneratorType)
"""What a method returns when its body has not run."""

_NODES_CHECKED_MAX = 8  # One function builds them all, so a few show its mistake.


def wrong_type(name: str, expected: str, answer: object) -> UsageError:
    """Return the error for a method, or a part of its answer, that is not as the contract says."""
    return UsageError(f"the adapter's {name} gave {answer!r:.80}, but it must return {expected}")


def unfinished(name: str, answer: Any) -> UsageError:
    """Return the error for a method that is `async`, or that yields."""
    if not isinstance(answer, AsyncGeneratorType):
        answer.close()  # Or Python warns that it was never awaited.
    what = "a generator" if isinstance(answer, GeneratorType) else "async"
    return UsageError(
        f"the adapter's {name} is {what}, so its body never ran. Make it a plain `def` that has"
        " done its work when it returns."
    )


def as_int(name: str, answer: Any, expected: str) -> int:
    """Accept any kind of integer but a bool."""
    if isinstance(answer, bool) or not hasattr(answer, "__index__"):
        raise wrong_type(name, expected, answer)
    return operator.index(answer)


def as_bool(name: str, answer: object) -> bool:
    """Accept only what equals True or False."""
    if answer not in (True, False):
        raise wrong_type(name, "True, or False to refuse", answer)
    return bool(answer)


def as_consent(name: str, answer: object) -> bool:
    """Take anything true for a yes, but only False for a no: None is a forgotten `return`."""
    return True if answer else as_bool(name, answer)


def as_ints(name: str, values: list[Any], expected: str) -> list[int]:
    """Return a list of plain integers."""
    if set(map(type, values)) <= {int}:
        return values
    return [as_int(name, value, expected) for value in values]


def as_items(name: str, items: list[Any], kind: Any) -> list[Any]:
    """Accept a list in which each item is of one of kvproof's classes."""
    for item in items:
        if not isinstance(item, kind):
            names = " or ".join(each.__name__ for each in get_args(kind) or [kind])
            raise wrong_type(name, f"items of kvproof.{names}", item)
    return items


def as_iterable(name: str, answer: Any) -> Any:
    """Accept a list, a generator, an array or a tensor, but no text to take letter by letter."""
    if not hasattr(answer, "__iter__") or (isinstance(answer, str) and answer):
        raise wrong_type(name, "a sequence", answer)
    return answer


def as_flaws(flaws: object) -> object:
    """Accept anything that lists flaws. A mapping is more likely to be an engine's own report."""
    if isinstance(flaws, Mapping):
        raise wrong_type("audit", "a sequence", flaws)
    return as_iterable("audit", flaws)


def as_counters(pools: Any) -> Mapping[str, Counters]:
    """Accept a mapping of `Counters` that hold numbers."""
    expected = '{"device": kvproof.Counters(...)}, with a number in each field'
    if not isinstance(pools, Mapping):
        raise wrong_type("counters", expected, pools)
    for counters in pools.values():
        is_counters = isinstance(counters, tuple) and len(counters) == len(Counters._fields)
        if not is_counters or not all(map(_is_number, counters)):
            raise wrong_type("counters", expected, pools)
    return {name: Counters(*counters) for name, counters in pools.items()}


def as_statistics(counts: Any) -> Mapping[str, int]:
    """Return a mapping from text to plain numbers, which JSON can hold."""
    expected = 'counts by name, such as {"host_hits": 3}'
    if not isinstance(counts, Mapping):
        raise wrong_type("statistics", expected, counts)
    if not all(isinstance(name, str) and _is_number(count) for name, count in counts.items()):
        raise wrong_type("statistics", expected, counts)
    return {name: int(count) for name, count in counts.items()}


def as_snapshot(snapshot: Any) -> Snapshot:
    """Accept nested mappings whose keys are scopes, and then blocks."""
    if not isinstance(snapshot, dict):
        found = type(snapshot).__name__
        raise UsageError(f"the adapter's snapshot must return a dict, not {found}")
    expected = "nested dicts, keyed by Scope and then by tuples of tokens, with {} for a leaf"
    nodes = [snapshot]
    for _ in range(_NODES_CHECKED_MAX):
        if not nodes:
            break
        for key, below in nodes.pop().items():
            if not isinstance(key, tuple) or not isinstance(below, Mapping):
                raise wrong_type("snapshot", expected, {key: below})
            nodes.append(below)  # type: ignore[arg-type]
    return snapshot


def as_plan(plan: Any, groups: int) -> Plan:
    """Return a plan of plain lists and integers."""
    if not isinstance(plan, Plan):
        raise wrong_type("schedule", "a kvproof.Plan", plan)
    return Plan(
        work=[_as_work(work, groups) for work in _plan_field(plan.work, "work", Work)],
        preempted=_plan_field(plan.preempted, "preempted", str),
        copies=as_items("schedule", _as_list(plan.copies, "a Plan whose copies is a list"), Copy),
        loads=[_as_work(work, groups) for work in _plan_field(plan.loads, "loads", Work)],
        overlaps=plan.overlaps,
    )


def as_outputs(outputs: list[Any]) -> list[Output]:
    """Return what a turn handed to clients, with plain lists of integers."""
    expected = "a list of kvproof.kit.Output, each with a request's name and a list of tokens"
    checked = []
    for output in outputs:
        if not isinstance(output, Output) or not isinstance(output.request, str):
            raise wrong_type("turn", expected, output)
        tokens = as_ints("turn", _as_list(output.tokens, expected, "turn"), expected)
        checked.append(output._replace(tokens=tokens))
    return checked


def as_step(work: Any, groups: int) -> list[Work]:
    """Return the work of a step on the device. It is a copy, since the step takes effect late."""
    if not isinstance(work, Iterable):
        raise UsageError(f"Device.step was given {work!r:.80}, and needs a list of Work")
    checked = []
    for each in work:
        if not isinstance(each, Work) or each.start is None:
            raise UsageError(f"Device.step was given {each!r:.80}, and needs a Work with a start")
        plain = _as_work(each, groups, "turn")
        checked.append(replace(plain, slots=[list(row) for row in plain.slots]))
    return checked


def _is_number(value: object) -> bool:
    return type(value) is int or isinstance(value, Real) or hasattr(value, "__index__")


def _plan_field(values: Any, field: str, kind: type) -> list[Any]:
    expected = f"a Plan whose {field} is a list of {kind.__name__}"
    # The body of a generator would run late, and outside the guards.
    if not isinstance(values, Sized) or isinstance(values, str):
        raise wrong_type("schedule", expected, values)
    items = _as_list(values, expected)
    if not all(isinstance(item, kind) for item in items):
        raise wrong_type("schedule", expected, values)
    return items


def _as_list(values: Any, expected: str, call: str = "schedule") -> list[Any]:
    if type(values) is list:
        return values
    if not isinstance(values, Iterable):
        raise wrong_type(call, expected, values)
    items = values.tolist() if hasattr(values, "tolist") else list(values)
    if not isinstance(items, list):
        raise wrong_type(call, expected, values)
    return items


def _as_work(work: Work, groups: int, call: str = "schedule") -> Work:
    expected = f"a Work whose slots has a list of integers for each group, {groups} here"
    rows = _as_list(work.slots, expected, call)
    if len(rows) != groups:
        raise wrong_type(call, expected, work.slots)
    slots = [as_ints(call, _as_list(row, expected, call), expected) for row in rows]
    return replace(
        work,
        start=None if work.start is None else _as_count(work.start, "start", call),
        count=_as_count(work.count, "count", call),
        drafts=_as_count(work.drafts, "drafts", call),
        slots=slots,
        tokens=_as_tokens(work.tokens, "tokens", call),
        inputs=_as_tokens(work.inputs, "inputs", call),
    )


def _as_count(value: Any, field: str, call: str) -> int:
    return value if type(value) is int else as_int(call, value, f"an integer as Work.{field}")


def _as_tokens(values: Any, field: str, call: str) -> list[int] | None:
    expected = f"a Work whose {field} is a list of integers, or None"
    return None if values is None else as_ints(call, _as_list(values, expected, call), expected)
