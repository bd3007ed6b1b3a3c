"""Hold some of a target's drawn options at one value each, as a deployment does.

A pinned value becomes its option's only value, and so its default. A case that leaves the option
out, such as a scale case or one that was shrunk, therefore still runs with it. The pins are written
into a case only as it leaves the search: for a file, or to be compared with a baseline.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from msgspec.structs import replace as replace_in_breach

from kvproof.harness.cases.case import Case, Outcome
from kvproof.harness.cases.causes import cause_of, circumstances, clue_in
from kvproof.reference.target import Rules, Target
from kvproof.reference.vocabulary import Config

Value = bool | int | str


def spelled(value: Value) -> str:
    """Write a value as `--option` takes it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


@dataclass(frozen=True)
class Pins:
    """The pinned options of one run. With none, it changes nothing."""

    values: Mapping[str, Value] = field(default_factory=dict)
    defaults: frozenset[str] = frozenset()  # Those pinned to the value that they have anyway.

    @classmethod
    def of(cls, values: Mapping[str, Value], rules: Rules) -> "Pins":
        """Return these pins for a target with these rules."""
        defaults = {name for name, drawn in rules.options.items() if values.get(name) == drawn[0]}
        return cls(values, frozenset(defaults))

    @classmethod
    def of_saved(cls, case: Case, cause: str, rules: Rules) -> "Pins":
        """Return the pins that a case was found under: the options that its cause leaves out."""
        if not _has_needs(cause):
            return cls()
        options = case.config.options.items()
        return cls.of({name: v for name, v in options if not _names(cause, name, v)}, rules)

    def describe(self) -> str:
        """Return them as in `async=true, token_budget=8192`."""
        return ", ".join(f"{name}={spelled(value)}" for name, value in self.values.items())

    def on_target(self, target: Target) -> Target:
        """Return the target with nothing else to draw for these options."""
        if not self.values:
            return target
        only = {name: (value,) for name, value in self.values.items()}
        rules = replace(target.rules, options={**target.rules.options, **only})
        return replace(target, rules=rules)

    def on_case(self, case: Case) -> Case:
        """Return the case with the pins written out, so that it replays without them."""
        return replace(
            case, config=replace(case.config, options={**case.config.options, **self.values})
        )

    def on_outcome(self, outcome: Outcome, named_by: str | None = None) -> Outcome:
        """Write the pins into its case, and leave them out of its cause.

        No case ran without them, so nobody knows whether the bug needs them. A cause from a run
        that drew them does know. The pins that such a cause, `named_by`, names are kept.
        """
        if not self.values:
            return outcome
        case, breach = self.on_case(outcome.case), outcome.breach
        if breach and _has_needs(breach.cause):
            config = _without(case.config, self.values.keys() - self._named_by(named_by or ""))
            cause = cause_of(breach.property, clue_in(breach.cause), config, case.ops)
            breach = replace_in_breach(breach, cause=cause)
        return replace(outcome, case=case, breach=breach)

    def _named_by(self, cause: str) -> set[str]:
        """A cause names an option only if its bug needs some other value than the default."""
        named = {name for name, value in self.values.items() if _names(cause, name, value)}
        return named - self.defaults


def _without(config: Config, names: Collection[str]) -> Config:
    kept = {name: value for name, value in config.options.items() if name not in names}
    return replace(config, options=kept)


def _has_needs(cause: str) -> bool:
    return clue_in(cause) != cause


def _names(cause: str, option: str, value: Value) -> bool:
    """Say whether the option is among what a cause says that its bug needs."""
    needs = " ".join(cause.split()).rpartition("needs ")[2].split(", ")
    with_only_this = Config(block_size=1, num_blocks=1, options={option: value})
    return not circumstances(with_only_this, ()).isdisjoint(needs)
