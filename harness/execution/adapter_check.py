"""Try the simplest calls first, to tell a mistake in an adapter from a bug in its cache."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

import msgspec

from kvproof.harness.cases.case import Case, Contract
from kvproof.harness.cases.configs import first_config, first_sizes, with_every_option
from kvproof.harness.cases.ops import (
    Admit,
    Attach,
    Clear,
    Extend,
    Match,
    Op,
    Release,
    Schedule,
    Submit,
)
from kvproof.harness.cases.profile import Profile
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.cases.violation import Violation
from kvproof.harness.execution.cache_run import CacheRun
from kvproof.harness.execution.door import Calls, capabilities_of, methods_of
from kvproof.harness.execution.executor import RUNS, Executor
from kvproof.harness.isolation.guard import Guard
from kvproof.harness.isolation.journal import Journal
from kvproof.reference.contracts import CAPABILITIES, Cache, Scheduler, Tree
from kvproof.reference.target import Rules, Target, UsageError
from kvproof.reference.vocabulary import Config, Counters, Scope

_PROTOCOLS: dict[Contract, type] = {"tree": Tree, "cache": Cache, "scheduler": Scheduler}
_MISTAKES = (
    "TypeError",
    "AttributeError",
    "NameError",
    "NotImplementedError",
    "ImportError",
    "ModuleNotFoundError",
)


def self_check(executor: Executor, journal: Journal | None = None) -> Profile:
    """Return what the target can do, or raise `UsageError` with the fix."""
    target = executor.target
    check_declarations(target)
    contracts = tuple(contract for contract in RUNS if getattr(target, contract))
    size = next((size for size in first_sizes(target.rules) if size > 1), 1)
    config = with_every_option(first_config(target.rules, size, 16, window=64), target.rules)
    capabilities: dict[Contract, frozenset[str]] = {}
    for contract in contracts:
        if journal:
            journal.begin(contract, config)
        instance = _build(executor, getattr(target, contract), config)
        _check_methods(instance, _PROTOCOLS[contract])
        capabilities[contract] = capabilities_of(type(instance))  # type: ignore[arg-type]
        if contract == "cache":
            _check_capabilities(instance, capabilities[contract], target.rules)
            _check_first_request(executor, config, journal)
        _check_simple_case(executor, contract, config)
    return Profile(contracts, target.rules, capabilities)


def watched_self_check(target: Target, journal: Journal, patience: float) -> Profile:
    return self_check(Executor(target, Guard(patience, pulse=journal.pulse), journal), journal)


def _build(executor: Executor, factory: Callable[[Config], object], config: Config) -> object:
    try:
        with executor.guard:
            return executor.guard.call("the factory", factory, config)
    except Violation as violation:
        raise _mistake(
            violation.message,
            violation.stack,
            "It must take one Config and return a new, empty cache. If it needs a block size"
            f" other than {config.block_size}, declare Rules(block_sizes=...).",
        ) from None


def _check_methods(instance: object, protocol: type) -> None:
    for name in methods_of(protocol):
        wanted = list(inspect.signature(getattr(protocol, name)).parameters)
        fix = f"Define it as `def {name}({', '.join(wanted)})`."
        method = getattr(instance, name, None)
        if not callable(method):
            raise _mistake(f"{type(instance).__name__} has no method {name}", (), fix)
        try:
            inspect.signature(method).bind(*wanted[1:])
        except TypeError as error:
            raise _mistake(
                f"{name} cannot be called as the contract says: {error}", (), fix
            ) from None
        except ValueError:
            continue  # A native method may have no signature to inspect.


def _check_capabilities(cache: Any, capabilities: frozenset[str], rules: Rules) -> None:
    halves = {name for name in ("speculate", "suspend") if hasattr(cache, name)}
    for capability in sorted(capabilities | halves):
        _check_methods(cache, CAPABILITIES[capability])
    if rules.fault_points and "faults" not in capabilities:
        raise _mistake(
            "Rules.fault_points is set, but nothing can fail", (), "Define `set_failpoint`."
        )


def _check_first_request(executor: Executor, config: Config, journal: Journal | None) -> None:
    """A new cache's first request has no history for a bookkeeping bug to hide in."""
    budgets = (None, config.block_size) if executor.target.rules.chunked_prefill else (None,)
    # The next check sorts a violation's mistakes from its bugs.
    with executor.guard, contextlib.suppress(Violation):
        for budget in budgets:
            run = executor.start("cache", config).run
            assert isinstance(run, CacheRun)
            prompt = PromptData(tuple(range(1, run.stepper.promises.longest_prompt() + 1)) or (1,))
            if journal:
                journal.record(Admit("A", prompt, budget))
            if budget:
                _check_chunks(run, prompt, budget)
            else:
                _check_counters(run.calls)
                _check_whole_prompt(run.calls, config, prompt)


def _check_counters(calls: Calls) -> None:
    pools = calls.call("counters") if "counters" in calls.has else {}
    if not isinstance(pools, dict) or not all(isinstance(c, Counters) for c in pools.values()):
        fix = 'Return {"device": kvproof.Counters(...)}.'
        raise _mistake(f"counters gave {pools!r:.80}", (), fix)


def _check_whole_prompt(calls: Calls, config: Config, prompt: PromptData) -> None:
    length = len(prompt.tokens)
    calls.call("begin_step")
    if calls.admit("A", prompt, length) is None:
        raise _mistake(
            f"admit gave None for {length} tokens, which a new cache of {config.num_blocks} blocks"
            f" of size {config.block_size} can hold",
            (),
            "Return the number of tokens reused. If the cache holds blocks back, declare"
            " Rules(headroom_blocks=...).",
        )
    slots = calls.slots("A", 0, length)
    if config.groups[0].kind == "full" and (usable := len({s for s in slots if s >= 0})) < length:
        raise _mistake(
            f"slots gave {usable} distinct slots for the {length} tokens of a first request",
            (),
            "Return one slot for each position: block id * block size + offset in the block.",
        )


def _check_chunks(run: CacheRun, prompt: PromptData, budget: int) -> None:
    calls, rest = run.calls, prompt.tokens[budget:]
    calls.call("begin_step")
    if not rest or calls.admit("A", prompt, budget) is None:
        return
    calls.tell("commit", "A")
    calls.call("begin_step")
    if not calls.grow("extend", "A", rest):
        raise _mistake(
            "a prompt that fits when it is admitted whole does not fit in two chunks",
            (),
            "Make admit stop after `budget` tokens, or declare Rules(chunked_prefill=False).",
        )


def _check_simple_case(executor: Executor, contract: Contract, config: Config) -> None:
    prompt = PromptData((1,) * config.block_size * 2)
    ops: dict[Contract, tuple[Op, ...]] = {
        "tree": (Attach(prompt), Match(prompt, partial=True), Clear()),
        "cache": (Admit("A", prompt), Extend("A", (2,)), Release("A")),
        "scheduler": (Submit("A", prompt), Schedule()),
    }
    breach = executor.run(Case(contract, config, ops[contract])).breach
    if breach and breach.property == "no-crash" and breach.signature.startswith(_MISTAKES):
        raise _mistake(
            breach.message, breach.stack, "Even the simplest sequence of calls fails this way."
        )


def _mistake(what: str, stack: tuple[str, ...], fix: str) -> UsageError:
    where = f" (at {stack[-1]})" if stack else ""
    return UsageError(f"the adapter fails its self-check: {what}{where}. {fix}")


_TUPLES = ("scope_fields", "block_sizes", "layouts", "lower_tiers", "fault_points", "must_reach")


def check_declarations(target: Target) -> None:
    if not (target.cache or target.tree or target.scheduler):
        raise UsageError(
            "the Target offers no contract: pass it cache=..., tree=... or scheduler=..."
        )
    if not isinstance(target.rules, Rules):
        raise UsageError(f"Target.rules must be like Rules(...), and is {target.rules!r:.80}")
    _check_types(target.rules)
    _check_values(target.rules)


def _check_types(rules: Rules) -> None:
    for name, value in vars(rules).items():
        if name in _TUPLES and not isinstance(value, tuple | list):
            raise UsageError(f"Rules.{name} must be a tuple; one of a single item needs a comma")
        try:
            msgspec.convert({name: value}, Rules)
        except msgspec.ValidationError:
            wanted = str(Rules.__annotations__[name])
            wanted = wanted.replace("typing.", "").replace("collections.abc.", "")
            raise UsageError(f"Rules.{name} is {value!r:.80}, and must be {wanted}") from None


def _check_values(rules: Rules) -> None:
    for name, value in vars(rules).items():
        if isinstance(value, int) and value < 0:
            raise UsageError(f"Rules.{name} cannot be negative")
    for field in sorted(set(rules.scope_fields) - set(Scope._fields)):
        raise UsageError(
            f"Rules.scope_fields has {field!r}; choose from {', '.join(Scope._fields)}"
        )
    if min(rules.block_sizes, default=0) < 1 or min(rules.state_block_sizes or [1]) < 1:
        raise UsageError("Rules.block_sizes needs at least one size, and each must be 1 or more")
    if rules.token_max < 255:
        raise UsageError("Rules.token_max must be at least 255")
    if not rules.layouts or not all(rules.layouts):
        raise UsageError('Rules.layouts must be like (("full",), ("full", "window"), ("state",))')
    if not all(rules.options.values()):
        raise UsageError("each of Rules.options needs at least one value to draw")
