"""What a run is under any contract: a table of actions, a door to call and a judge to tell."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from kvproof.harness.cases.case import SKIPPED, Contract
from kvproof.harness.cases.ops import Kind, Op
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.execution.door import Door
from kvproof.harness.execution.step_log import StepLog
from kvproof.harness.isolation.guard import Guard
from kvproof.harness.properties.check import CaseContext
from kvproof.harness.properties.judge import Judge
from kvproof.reference.target import Rules
from kvproof.reference.vocabulary import Config, Tier

R = TypeVar("R", bound="Run")

REFUSED = "refused"
UNUSED_TOKEN = 77
_COUNTS_OF_CHECKS_MADE = ("owed_hits", "owed_hits_when_full", "steps")


@dataclass(frozen=True)
class Action(Generic[R]):
    """What one kind of op does, and when it may. Both running and drawing go by this."""

    apply: Callable[[R, Any], str]
    """Makes the calls and returns a note, which is `SKIPPED` if the op's arguments do not fit."""

    enabled: Callable[[R], bool] | None = None
    """Says whether the run is in a state for it. By default it always is."""

    requests: Callable[[R], Collection[str]] | None = None
    """For an op on an existing request, returns those that it may name."""

    rule: Callable[[R, str | None], str | None] | None = None
    """Returns the field of `Rules` that must be true for it to run now on this request, or None."""


class Run(ABC):
    """One instance of a target, and the harness's side of its contract."""

    contract: ClassVar[Contract]
    actions: ClassVar[Mapping[Kind, Action[Any]]]

    def __init__(
        self, factory: Callable[[Config], object], rules: Rules, config: Config, guard: Guard
    ) -> None:
        self.config = config
        self.context = CaseContext(config, rules)
        self.rules = self.context.rules
        self.log = StepLog(config, is_one_pool=rules.shared_pool)
        self.reached = self.context.reached
        self.history: list[PromptData] = []  # For later prompts to be drawn from.
        self.undeclared: set[str] = set()  # Rules for lack of which an op was skipped.
        self.is_over = False
        self._factory = factory
        self._declared_rules = rules
        self._guard = guard
        self._judge = Judge(self.contract, self.context)
        self._tell = self._judge.hear
        self.door = Door(factory, config, rules, guard, self._tell)

    def apply(self, op: Op) -> str:
        """Run an op if its precondition holds, and return a note of what it gave."""
        action = self.actions.get(type(op))
        if action is None or not self._is_in_state_for(action):
            return SKIPPED
        if op.capability and op.capability not in self.door.has:
            return SKIPPED  # An adapter may have it under some configs only.
        if action.requests and op.subject() not in action.requests(self):
            return SKIPPED
        if action.rule and (rule := self._missing_rule(action, op.subject())):
            self.undeclared.add(rule)
            return SKIPPED
        note = action.apply(self, op)
        if note != SKIPPED and not self.is_over:
            self._observe(op, note)
        return note

    def is_enabled(self, kind: Kind) -> bool:
        """Say whether some op of this kind could run now."""
        action = self.actions[kind]
        if not self._is_in_state_for(action):
            return False
        if action.requests:
            return bool(self.candidates(kind))
        return self._missing_rule(action, None) is None

    def candidates(self, kind: Kind) -> list[str]:
        """Return the requests that an op of this kind could name now."""
        action = self.actions[kind]
        assert action.requests is not None
        names = action.requests(self)
        if action.rule is None:
            return list(names)
        return [name for name in names if self._missing_rule(action, name) is None]

    def state(self) -> object | None:
        """Return a value that equivalent states share, or None if too little can be seen."""
        return None

    @abstractmethod
    def finish(self, doing: Callable[[Op], None]) -> None:
        """Do what ends every case. `doing` is told of each part as the op that it amounts to."""

    @abstractmethod
    def _observe(self, op: Op, note: str) -> None:
        """Ask the target what it shows after an op, and tell the judge."""

    def _another(self: R, config: Config) -> R:
        """Return a run on a new instance, to compare this one with."""
        return type(self)(self._factory, self._declared_rules, config, self._guard)

    def _blocks_read_from(self, tier: Tier) -> int:
        """A target that makes its own copies counts them among its statistics."""
        name = f"{tier}_hit_blocks"
        return self.reached[name] + self.door.statistics().get(name, 0)

    def _highest_priority(self) -> int:
        return max((prompt.priority for prompt in self.history), default=0)

    def _with_a_late_change(self, prompt: PromptData) -> PromptData:
        """Return a twin of a long prompt, which differs just before its last blocks."""
        position = max(len(prompt.tokens) - 2 * self.config.block_size - 1, 0)
        return prompt.spliced(position, position + 1, (UNUSED_TOKEN,))

    def _keep_counts(self, reached_by_ops: Counter[str]) -> None:
        """What every case does by rote says nothing of the search, but for how much it checks."""
        for name in _COUNTS_OF_CHECKS_MADE:
            reached_by_ops[name] = self.reached[name]
        self.reached = reached_by_ops

    def _is_in_state_for(self, action: Action[Any]) -> bool:
        return not self.is_over and (action.enabled is None or action.enabled(self))

    def _missing_rule(self, action: Action[Any], request: str | None) -> str | None:
        rule = action.rule(self, request) if action.rule else None
        return rule if rule and not getattr(self.rules, rule) else None
