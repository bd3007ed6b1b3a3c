"""The form that every check takes. A property is kept by one or more checks."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, TypeVar

from kvproof.harness.properties.fingerprints import Fingerprints
from kvproof.harness.properties.slot_history import SlotHistory
from kvproof.reference.limits import limits_of, rules_under
from kvproof.reference.room import Room
from kvproof.reference.target import Rules
from kvproof.reference.vocabulary import Config

Listener = Callable[[Any, Any], None]
L = TypeVar("L", bound=Listener)


class CaseContext:
    """What is known of one case before its first fact, and the tables that its run shares."""

    def __init__(self, config: Config, rules: Rules) -> None:
        self.config = config
        self.rules = rules = rules_under(rules, config)
        self.limits = limits_of(rules, config)
        self.room = Room(config, rules, self.limits)
        self.fingerprints = Fingerprints(len(config.groups))
        self.slot_history = SlotHistory(is_one_pool=rules.shared_pool)
        self.reached: Counter[str] = Counter()


def is_declared(rules: Rules, name: str) -> bool:
    """Say whether a rule that is off by default has been set. A limit of 0 is set."""
    value = getattr(rules, name)
    return value is not None and value is not False and value != ()


def hears(*kinds: type) -> Callable[[L], L]:
    """Mark a check's method as the one to call with each fact of these kinds."""

    def mark(method: L) -> L:
        vars(method)["heard"] = kinds
        return method

    return mark


class Check:
    """Follows the facts of one case, and raises `Violation` at the first that it cannot accept."""

    name: ClassVar[str]
    """The property that it keeps."""

    needs: ClassVar[tuple[type, ...]]
    """It applies only to a run that tells all of these facts."""

    title: ClassVar[str | None] = None
    """If set, `skipped` lists it by this name when the target lacks something that it needs."""

    declarations: ClassVar[tuple[str, ...]] = ()
    """The fields of `Rules` that must be set for it to apply."""

    def __init__(self, context: CaseContext) -> None:
        self.context = context

    @classmethod
    def listeners(cls) -> Iterator[tuple[type, Listener]]:
        """Yield each kind of fact that it hears, with the method that hears it."""
        for method in vars(cls).values():
            for kind in getattr(method, "heard", ()):
                yield kind, method

    @classmethod
    def undeclared(cls, rules: Rules) -> list[str]:
        """Return those of its declarations that the target has not made."""
        return [name for name in cls.declarations if not is_declared(rules, name)]

    @staticmethod
    def waiver(rules: Rules) -> str | None:
        """Say why a target with these rules owes nothing here, if that is so."""
        return None
