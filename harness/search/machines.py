"""Hypothesis state machines, with one rule for each kind of op."""

import contextlib
from collections.abc import Callable, Iterator
from functools import cache
from itertools import cycle
from typing import Any, ClassVar

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from kvproof.harness.cases.case import Contract, Outcome
from kvproof.harness.cases.ops import Kind, name_of
from kvproof.harness.cases.profile import Profile
from kvproof.harness.execution.executor import Execution, Executor
from kvproof.harness.search.choices import Choose
from kvproof.harness.search.draws import draw_config
from kvproof.harness.search.moves import Moves
from kvproof.harness.search.swarm import MOVES

_EXAMPLES_PER_ROUND = {"tree": 20, "cache": 100, "scheduler": 50}


class _Found(BaseException):
    """Leaves Hypothesis at once: the project's own shrinker is faster, and gets shorter cases."""


@cache
def _below(count: int) -> st.SearchStrategy[int]:
    return st.integers(0, count - 1)


def _chooser(data: st.DataObject) -> Choose:
    return lambda count: data.draw(_below(count))


class Machine(RuleBasedStateMachine):
    """Runs one case. `run_machine` subclasses it, with a contract's rules and these settings."""

    executor: ClassVar[Executor]
    profile: ClassVar[Profile]
    contract: ClassVar[Contract]
    outcomes: ClassVar[list[Outcome]]

    execution: Execution | None = None
    moves: Moves[Any] | None = None

    @initialize(data=st.data())
    def configure(self, data: st.DataObject) -> None:
        """Draw a config, build an instance, and draw the ops and features that this case uses."""
        choose = _chooser(data)
        config = draw_config(choose, self.profile, self.contract)
        self.execution = self.executor.start(self.contract, config)
        if self.execution.run:
            self.moves = MOVES[self.contract](choose, self.execution.run, self.profile)

    def can(self, kind: Kind) -> bool:
        """Say whether this case uses this kind of op, and could draw one now."""
        return self.moves is not None and kind in self.moves.kinds and self.moves.is_possible(kind)

    @precondition(lambda self: not any(map(self.can, MOVES[self.contract].table)))
    @rule()
    def rest(self) -> None:
        """Hypothesis needs some rule to be possible, even after a shutdown."""

    def teardown(self) -> None:
        """End the case, and keep its outcome."""
        if self.execution:
            self.outcomes.append(self.execution.finish())
            if self.outcomes[-1].breach:
                raise _Found


def _rule_for(kind: Kind) -> Callable[..., None]:
    def apply(self: Machine, data: st.DataObject) -> None:
        assert self.execution
        assert self.moves
        self.execution.apply(self.moves.draw_kind(_chooser(data), kind))
        if self.execution.breach:
            raise _Found

    apply.__name__ = name_of(kind)
    return precondition(lambda self: self.can(kind))(rule(data=st.data())(apply))


def run_machine(
    executor: Executor,
    profile: Profile,
    contract: Contract,
    base: settings,
    seed: str,
) -> list[Outcome]:
    """Return the outcome of each example. If one fails, it is the last."""
    outcomes: list[Outcome] = []
    members: dict[str, Any] = {name_of(kind): _rule_for(kind) for kind in MOVES[contract].table}
    members.update(executor=executor, profile=profile, contract=contract, outcomes=outcomes)
    machine = type(f"{contract.title()}Machine", (Machine,), members)
    machine = hypothesis.seed(seed)(machine)
    only_generating = settings(
        base,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    with contextlib.suppress(_Found):
        run_state_machine_as_test(machine, settings=only_generating)
    return outcomes


def machines(
    executor: Executor, profile: Profile, seed: str, examples: int | None = None
) -> Iterator[Outcome]:
    """Yield the outcomes of `examples` cases under each contract, or else yield for ever."""
    contracts = profile.contracts[::-1]
    for number, contract in enumerate(contracts if examples else cycle(contracts)):
        left = examples or _EXAMPLES_PER_ROUND[contract]
        while left > 0:  # A failure ends a machine's run, and a known one must not end the search.
            base = settings(max_examples=left, verbosity=Verbosity.quiet)
            outcomes = run_machine(executor, profile, contract, base, f"{seed}/{number}/{left}")
            left -= max(len(outcomes), 1)
            yield from outcomes
