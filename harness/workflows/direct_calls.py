"""Call a target from a hand-written test, with every property checked after each call."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from kvproof.harness.cases.case import SKIPPED, Contract, Outcome
from kvproof.harness.cases.ops import KINDS, name_of
from kvproof.harness.cases.wording import printable
from kvproof.harness.execution.executor import Execution, Executor
from kvproof.reference.target import Target, UsageError
from kvproof.reference.vocabulary import Config, Prompt, Scope

_OPS: dict[str, Any] = {name_of(kind): kind for kind in KINDS}


def _plain(value: object) -> object:
    """Return an argument as a case file would hold it."""
    if isinstance(value, Scope):
        return value._asdict()
    if isinstance(value, Prompt):
        return {
            "tokens": list(value.tokens),
            "scope": value.scope._asdict(),
            "extra_ids": list(value.extra_ids),
            "media": [item._asdict() for item in value.media],
            "priority": value.priority,
        }
    return value


def _raise_breach(outcome: Outcome) -> None:
    __tracebackhide__ = True
    if breach := outcome.breach:
        lines = [f"{breach.property}: {breach.message}", *breach.stack]
        raise AssertionError("\n".join(map(printable, lines)))


class Checked:
    """Has a method for each op of a case file, with the same name and the same fields."""

    def __init__(self, execution: Execution) -> None:
        self._execution = execution

    def __getattr__(self, name: str) -> Callable[..., bool]:
        if name not in _OPS:
            raise AttributeError(f"there is no op {name!r}; the ops are {', '.join(_OPS)}")

        def call(*args: Any, **kwargs: Any) -> bool:
            """Return False if the op's precondition does not hold, so that nothing was called."""
            __tracebackhide__ = True
            given = inspect.signature(_OPS[name]).bind(*args, **kwargs).arguments
            op = msgspec.convert({key: _plain(value) for key, value in given.items()}, _OPS[name])
            note = self._execution.apply(op)
            _raise_breach(self._execution.outcome())
            return note != SKIPPED

        return call


@contextlib.contextmanager
def checked(target: Target, contract: Contract, config: Config) -> Iterator[Checked]:
    """Build a new instance. Leaving the block runs the checks that end every case."""
    __tracebackhide__ = True
    if getattr(target, contract, None) is None:
        raise UsageError(f"the target does not offer the {contract} contract")
    execution = Executor(target).start(contract, config)
    _raise_breach(execution.outcome())
    yield Checked(execution)
    _raise_breach(execution.finish())
