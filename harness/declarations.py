"""Check what a `Target` declares, before anything is called."""

import msgspec

from kvproof.harness.errors import UsageError
from kvproof.reference.target import Rules, Target
from kvproof.reference.vocabulary import Scope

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
