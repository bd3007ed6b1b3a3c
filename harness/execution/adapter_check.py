"""Tell a mistake in an adapter from a bug in its cache, before a search begins.

What the target declares is checked first, then its methods, and then the simplest calls.
"""

import contextlib
import inspect
from collections.abc import Collection

import msgspec

from kvproof.harness.cases import ops
from kvproof.harness.cases.case import Case, Contract
from kvproof.harness.cases.configs import first_config, first_sizes, with_every_option
from kvproof.harness.cases.profile import CAPABILITIES_USED, Profile, methods_of
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.cases.violation import Violation
from kvproof.harness.execution.door import Door
from kvproof.harness.execution.executor import RUNS, Executor
from kvproof.harness.isolation.guard import Guard
from kvproof.harness.isolation.journal import Journal
from kvproof.harness.properties.check import CaseContext
from kvproof.harness.properties.judge import Judge
from kvproof.reference.contracts import (
    ALL_CAPABILITIES,
    LOOP_CAPABILITIES,
    SCHEDULER_CAPABILITIES,
    Cache,
    Scheduler,
    Tree,
    Turns,
)
from kvproof.reference.limits import Limits
from kvproof.reference.target import Rules, Target, UsageError
from kvproof.reference.vocabulary import Config, Scope

_PROTOCOLS: dict[Contract, type] = {"tree": Tree, "cache": Cache}
_RULES_THAT_ARE_TUPLES = (
    "scope_fields",
    "block_sizes",
    "layouts",
    "lower_tiers",
    "fault_points",
    "must_reach",
)
_ERRORS_THAT_ARE_MISTAKES = (
    "TypeError",
    "AttributeError",
    "NameError",
    "NotImplementedError",
    "ImportError",
    "ModuleNotFoundError",
)


def self_check(executor: Executor) -> Profile:
    """Return what the target can do, or raise `UsageError` with the fix."""
    target = executor.target
    check_declarations(target)
    contracts = tuple(contract for contract in RUNS if getattr(target, contract))
    config = _roomy_config(target.rules)
    capabilities: dict[Contract, frozenset[str]] = {}
    for contract in contracts:
        door = _build(executor, contract, config)
        if contract == "scheduler":
            _check_scheduler(door, target.rules)
        else:
            _check_methods(door, _PROTOCOLS[contract])
        _check_capabilities(door, contract, target.rules)
        capabilities[contract] = door.has
        if contract == "cache":
            _check_first_request(executor, config)
        if contract == "scheduler":
            _check_idle_step(executor, config)
        _check_simple_case(executor, contract, config)
    return Profile(contracts, target.rules, capabilities)


def watched_self_check(target: Target, journal: Journal, patience: float) -> Profile:
    """Like `self_check`, for the work of a watched process."""
    return self_check(Executor(target, Guard(patience, pulse=journal.pulse), journal))


# What the target declares.


def check_declarations(target: Target) -> None:
    """Raise `UsageError` unless the target has a contract and sound rules. It calls nothing."""
    if not (target.cache or target.tree or target.scheduler):
        raise UsageError(
            "the Target offers no contract: pass it cache=..., tree=... or scheduler=..."
        )
    if not isinstance(target.rules, Rules):
        raise UsageError(f"Target.rules must be like Rules(...), and is {target.rules!r:.80}")
    for name, texts in (("notices", target.notices), ("sources", target.sources)):
        if not isinstance(texts, tuple | list) or not all(isinstance(each, str) for each in texts):
            raise UsageError(
                f"Target.{name} must be a tuple of strings; one of a single item needs a comma"
            )
    _check_rule_types(target.rules)
    _check_rule_values(target.rules)


def _check_rule_types(rules: Rules) -> None:
    for name, value in vars(rules).items():
        if name in (*Limits._fields, "for_config"):
            continue  # One may be a function, so each is checked when it is given a config.
        if name in _RULES_THAT_ARE_TUPLES and not isinstance(value, tuple | list):
            raise UsageError(f"Rules.{name} must be a tuple; one of a single item needs a comma")
        try:
            msgspec.convert(value, Rules.__annotations__[name])
        except msgspec.ValidationError:
            wanted = str(Rules.__annotations__[name])
            wanted = wanted.replace("typing.", "").replace("collections.abc.", "")
            raise UsageError(f"Rules.{name} is {value!r:.80}, and must be {wanted}") from None


def _check_rule_values(rules: Rules) -> None:
    for name, value in vars(rules).items():
        if isinstance(value, int) and value < 0:
            raise UsageError(f"Rules.{name} cannot be negative")
    if unknown := sorted(set(rules.scope_fields) - set(Scope._fields)):
        raise UsageError(
            f"Rules.scope_fields has {unknown[0]!r}; choose from {', '.join(Scope._fields)}"
        )
    sizes = [*rules.block_sizes, *(rules.state_block_sizes or ())]
    if not rules.block_sizes or min(sizes) < 1:
        raise UsageError("Rules.block_sizes needs at least one size, and each must be 1 or more")
    if rules.token_max < 255:
        raise UsageError("Rules.token_max must be at least 255")
    if not rules.layouts or not all(rules.layouts):
        raise UsageError('Rules.layouts must be like (("full",), ("full", "window"), ("state",))')
    if not all(rules.options.values()):
        raise UsageError("each of Rules.options needs at least one value to draw")


# Its methods.


def _roomy_config(rules: Rules) -> Config:
    """Blocks of one token would hide an adapter that gives block ids for slots."""
    block_size = next((size for size in first_sizes(rules) if size > 1), 1)
    return with_every_option(first_config(rules, block_size, usable_blocks=16, window=64), rules)


def _build(executor: Executor, contract: Contract, config: Config) -> Door:
    factory, rules = getattr(executor.target, contract), executor.target.rules
    judge = Judge(contract, CaseContext(config, rules))
    if executor.journal:
        executor.journal.begin(contract, config)
    try:
        with executor.guard:
            return Door(factory, config, rules, executor.guard, judge.hear, "the factory")
    except Violation as violation:
        fix = (
            "It must take one Config and return a new, empty cache. If it needs a block size"
            f" other than {config.block_size}, declare Rules(block_sizes=...)."
        )
        raise _mistake(violation.message, fix, violation.stack) from None


def _check_scheduler(door: Door, rules: Rules) -> None:
    door.find_scheduler_capabilities()
    has_begun_a_loop = door.defines("use_device") and not door.defines("schedule")
    if "loop" not in door.has and not has_begun_a_loop:
        _check_methods(door, Scheduler, but_for=SCHEDULER_CAPABILITIES)
        return
    _check_methods(door, Scheduler, but_for=("schedule", "complete", *SCHEDULER_CAPABILITIES))
    _check_methods(door, Turns)
    if "loop" not in door.has:
        raise _mistake("the methods of its loop are not its class's", "Define them with `def`.")
    for capability in door.has.intersection(LOOP_CAPABILITIES):
        _check_methods(door, LOOP_CAPABILITIES[capability])
    if rules.request_flags and "flags" not in door.has:
        raise _mistake("Rules.request_flags is set, but it takes no flags", "Define `flag`.")


def _check_methods(door: Door, protocol: type, but_for: Collection[str] = ()) -> None:
    for name in methods_of(protocol):
        if name in but_for:
            continue
        parameters = list(inspect.signature(getattr(protocol, name)).parameters)
        fix = f"Define it as `def {name}({', '.join(parameters)})`."
        if not door.defines(name):
            raise _mistake(f"{door.adapter.__name__} has no method {name}", fix)
        if why := door.mismatch(protocol, name):
            raise _mistake(f"{name} cannot be called as the contract says: {why}", fix)


def _check_capabilities(door: Door, contract: Contract, rules: Rules) -> None:
    # Check these even if half of the pair is missing, so as to name the missing method.
    begun = {
        name for name in ("speculate", "suspend") if callable(getattr(door.adapter, name, None))
    }
    for capability in CAPABILITIES_USED[contract]:
        is_the_loop_s = "loop" in door.has and capability in LOOP_CAPABILITIES
        if capability in door.has | begun and not is_the_loop_s:
            _check_methods(door, ALL_CAPABILITIES[capability])
    if contract == "cache" and rules.fault_points and "faults" not in door.has:
        raise _mistake("Rules.fault_points is set, but nothing can fail", "Define `set_failpoint`.")


# The simplest calls.


def _check_first_request(executor: Executor, config: Config) -> None:
    """A new cache's first request has no history for a bookkeeping bug to hide in."""
    rules = executor.target.rules
    length = max(CaseContext(config, rules).room.longest_prompt(), 1)
    prompt = PromptData(tuple(range(1, length + 1)))
    # A violation may be a real bug, so it is left to the simple case and to the search.
    with executor.guard, contextlib.suppress(Violation):
        door = _door_for(executor, config, ops.Admit("A", prompt))
        _check_whole_prompt(door, config, prompt)
        if rules.chunked_prefill:
            door = _door_for(executor, config, ops.Admit("A", prompt, config.block_size))
            _check_chunks(door, prompt, config.block_size)


def _door_for(executor: Executor, config: Config, op: ops.Admit) -> Door:
    """Build a cache, and journal the op that the calls to come amount to."""
    run = executor.start("cache", config).run
    assert run is not None
    if executor.journal:
        executor.journal.record(op)
    return run.door


def _check_whole_prompt(door: Door, config: Config, prompt: PromptData) -> None:
    length = len(prompt.tokens)
    door.call("begin_step")
    if door.admit("A", prompt, length) is None:
        raise _mistake(
            f"admit gave None for {length} tokens, which a new cache of {config.num_blocks} blocks"
            f" of size {config.block_size} can hold",
            "Return the number of tokens reused. If the cache holds blocks back, declare"
            " Rules(headroom_blocks=...).",
        )
    distinct_slots = {slot for slot in door.slots("A", 0, length) if slot >= 0}
    if config.groups[0].kind == "full" and len(distinct_slots) < length:
        raise _mistake(
            f"slots gave {len(distinct_slots)} distinct slots for the {length} tokens of a first"
            " request",
            "Return one slot for each position: block id * block size + offset in the block.",
        )


def _check_chunks(door: Door, prompt: PromptData, budget: int) -> None:
    second_chunk = prompt.tokens[budget:]
    door.call("begin_step")
    if not second_chunk or door.admit("A", prompt, budget) is None:
        return
    door.order("commit", "A")
    door.call("begin_step")
    if not door.grow("extend", "A", second_chunk):
        raise _mistake(
            "a prompt that fits when it is admitted whole does not fit in two chunks",
            "Make admit stop after `budget` tokens, or declare Rules(chunked_prefill=False).",
        )


def _check_idle_step(executor: Executor, config: Config) -> None:
    """Many engines assert that a step has work, and a real bug may meet that assertion too."""
    breach = executor.run(Case("scheduler", config, (ops.Schedule(),))).breach
    if breach and breach.property == "no-crash" and breach.op_index == 0:
        fix = (
            "No request had been submitted. kvproof also asks an idle engine for a step, so if your"
            " loop never does, return Plan() from `schedule`, or [] from `turn`."
        )
        raise _mistake(breach.message, fix, breach.stack)


def _check_simple_case(executor: Executor, contract: Contract, config: Config) -> None:
    prompt = PromptData((1,) * config.block_size * 2)
    simplest: dict[Contract, tuple[ops.Op, ...]] = {
        "tree": (ops.Attach(prompt), ops.Match(prompt, partial=True), ops.Clear()),
        "cache": (ops.Admit("A", prompt), ops.Extend("A", (2,)), ops.Release("A")),
        "scheduler": (ops.Submit("A", prompt), ops.Schedule()),
    }
    breach = executor.run(Case(contract, config, simplest[contract])).breach
    if breach is None or breach.property != "no-crash":
        return
    if breach.signature.startswith(_ERRORS_THAT_ARE_MISTAKES):
        fix = "Even the simplest sequence of calls fails this way."
        raise _mistake(breach.message, fix, breach.stack)


def _mistake(what: str, fix: str, stack: tuple[str, ...] = ()) -> UsageError:
    where = f" (at {stack[-1]})" if stack else ""
    return UsageError(f"the adapter fails its self-check: {what}{where}. {fix}")
