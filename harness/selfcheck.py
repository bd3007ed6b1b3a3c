"""Try the simplest calls first, to tell a mistake in an adapter from a bug in its cache."""

import inspect
from collections.abc import Callable
from typing import Any

from kvproof.harness.cases import Case, Contract
from kvproof.harness.errors import UsageError, Violation
from kvproof.harness.executor import RUNS, Executor
from kvproof.harness.journal import Journal
from kvproof.harness.ops import (
    Admit,
    Attach,
    Clear,
    Extend,
    Match,
    Op,
    PromptData,
    Release,
    Schedule,
    Submit,
)
from kvproof.harness.profile import Profile
from kvproof.harness.runs.cache import CacheRun
from kvproof.harness.runs.calls import capabilities_of, methods_of
from kvproof.reference.contracts import CAPABILITIES, Cache, Scheduler, Tree
from kvproof.reference.target import Rules
from kvproof.reference.vocabulary import Config, Counters, Group, Scope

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
    contracts = tuple(contract for contract in RUNS if getattr(target, contract))
    if not contracts:
        raise UsageError(
            "the Target offers no contract: pass it cache=..., tree=... or scheduler=..."
        )
    _check_rules(target.rules)
    groups = tuple(Group(kind, 64 if kind == "window" else 0) for kind in target.rules.layouts[0])
    size = next((size for size in target.rules.block_sizes if size > 1), 1)
    config = Config(size, 16 + target.rules.headroom_blocks, groups)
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


def _check_rules(rules: Rules) -> None:
    for name in ("scope_fields", "block_sizes", "layouts", "lower_tiers", "fault_points"):
        if not isinstance(getattr(rules, name), tuple | list):
            raise UsageError(f"Rules.{name} must be a tuple; one of a single item needs a comma")
    unknown = sorted(set(rules.scope_fields) - set(Scope._fields))
    if unknown:
        raise UsageError(
            f"Rules.scope_fields has {unknown[0]!r}; choose from {', '.join(Scope._fields)}"
        )
    if not rules.block_sizes or min(rules.block_sizes) < 1:
        raise UsageError("Rules.block_sizes needs at least one size, and each must be 1 or more")
    kinds = {"full", "window", "state"}
    if not rules.layouts or not all(layout and set(layout) <= kinds for layout in rules.layouts):
        raise UsageError('Rules.layouts must be like (("full",), ("full", "window"), ("state",))')


def _build(executor: Executor, factory: Callable[[Config], object], config: Config) -> object:
    try:
        with executor.guard:
            return executor.guard.call("the factory", factory, config)
    except Violation as violation:
        raise _mistake(
            violation.message,
            violation.stack,
            "It must take one Config and return a new, empty cache.",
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
    for capability in sorted(capabilities):
        _check_methods(cache, CAPABILITIES[capability])
    if rules.fault_points and "faults" not in capabilities:
        raise _mistake(
            "Rules.fault_points is set, but nothing can fail", (), "Define `set_failpoint`."
        )


def _check_first_request(executor: Executor, config: Config, journal: Journal | None) -> None:
    """A new cache's first request has no history for a bookkeeping bug to hide in."""
    with executor.guard:
        run = executor.start("cache", config).run
        assert isinstance(run, CacheRun)
        length = run.stepper.promises.longest_prompt()
        prompt = PromptData(tuple(range(1, length + 1)) or (1,))
        if journal:
            journal.record(Admit("A", prompt))
        try:
            if "counters" in run.calls.has:
                counters = run.calls.call("counters")
                if not isinstance(counters, dict) or not all(
                    isinstance(c, Counters) for c in counters.values()
                ):
                    raise _mistake(
                        f"counters gave {counters!r:.80}",
                        (),
                        'Return {"device": kvproof.Counters(...)}.',
                    )
            run.calls.call("begin_step")
            if run.calls.admit("A", prompt, length) is None:
                fix = (
                    "Give it Config.num_blocks usable blocks,"
                    " or declare Rules(headroom_blocks=...)."
                )
                raise _mistake(
                    f"a new cache of {config.num_blocks} blocks refuses {length} tokens", (), fix
                )
            slots = run.calls.slots("A", 0, length)
        except Violation:
            return  # The next check sorts mistakes from bugs.
    if config.groups[0].kind == "full" and (min(slots) < 0 or len(set(slots)) < length):
        fix = "Return one slot for each position: block id * block size + offset in the block."
        raise _mistake(
            f"slots gave {[s for s in slots if s >= 0]!r:.80} for the {length} tokens of a first"
            " request",
            (),
            fix,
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
