"""What a target declares, for one config."""

from dataclasses import replace
from typing import Any, NamedTuple

from kvproof.reference.target import Rules, UsageError
from kvproof.reference.vocabulary import Config


class Limits(NamedTuple):
    """The rules that may depend on the config, for one config. None stands for undeclared."""

    token_budget: int | None
    context_length: int | None
    live_requests_max: int | None
    preallocates: int | None
    eviction_surplus: int | None
    overtakes_max: int | None
    steps_after_abort: int | None


def rules_under(rules: Rules, config: Config) -> Rules:
    """Return the rules that hold for this config."""
    if rules.for_config is None:
        return rules
    try:
        changes: dict[str, Any] = dict(rules.for_config(config))
        return replace(rules, **changes)
    except UsageError:
        raise
    except Exception as error:
        fix = "It must be a function from a Config to a dict of Rules' fields."
        raise UsageError(f"Rules.for_config raised {error!r:.120}. {fix}") from None


def limits_of(rules: Rules, config: Config) -> Limits:
    """Return the limits that the target declares for this config."""
    return Limits(*(_limit(rules, name, config) for name in Limits._fields))


def _limit(rules: Rules, name: str, config: Config) -> int | None:
    declared = getattr(rules, name)
    if declared is None:
        return None
    fix = "It must be a whole number from 0 up, or a function from a Config to one."
    try:
        limit = declared(config) if callable(declared) else declared
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"Rules.{name} raised {error!r:.80}. {fix}") from None
    if type(limit) is not int or limit < 0:
        raise UsageError(f"Rules.{name} gives {limit!r:.80}. {fix}")
    return limit
