"""A case, and what running one can show."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from kvproof.harness.cases.causes import cause_of, circumstances
from kvproof.harness.cases.failures import THREAD
from kvproof.harness.cases.ops import Op
from kvproof.harness.cases.violation import Violation
from kvproof.reference.vocabulary import Config

Contract = Literal["tree", "cache", "scheduler"]
Driver = Literal["swarm", "guided", "hypothesis", "exhaustive"]
Verdict = Literal["pass", "fail", "inconclusive"]


@dataclass(frozen=True)
class Case:
    """Ops to run on a new instance. Any sublist of them makes a case too."""

    contract: Contract
    config: Config
    ops: tuple[Op, ...]

    def circumstances(self) -> frozenset[str]:
        """Name what is special about it, such as a host tier or a fork."""
        return circumstances(self.config, self.ops)


class Breach(Struct, frozen=True, omit_defaults=True):
    """A violation as data, with the place in the case where it happened."""

    property: str
    message: str
    signature: str = ""
    op_index: int | None = None  # None in the constructor, or in the checks that end every case.
    ending: tuple[Op, ...] = ()  # What those checks had done by then.
    stack: tuple[str, ...] = ()
    evidence: dict[str, str] = {}
    cause: str = ""

    @classmethod
    def of(
        cls,
        violation: Violation,
        op_index: int | None,
        ending: tuple[Op, ...] = (),
        case: Case | None = None,
    ) -> "Breach":
        """Return the violation as data that any file can hold. The case completes its cause."""
        cause = violation.cause
        if case:
            cause = cause_of(violation.property, cause, case.config, case.ops)
        return cls(
            violation.property,
            _encodable(violation.message),
            _encodable(violation.signature),
            op_index,
            ending,
            tuple(map(_encodable, violation.stack)),
            violation.evidence,
            _encodable(cause),
        )

    def kind(self) -> tuple[str, str]:
        """Return the property and the signature, which several causes can share."""
        return self.property, self.signature


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


SKIPPED = "skipped"
"""The note of an op whose precondition did not hold."""


@dataclass
class Outcome:
    """What one run of a case gave."""

    case: Case
    breach: Breach | None = None
    notes: list[str] = field(default_factory=list)  # For each op: its result, or `SKIPPED`.
    reached: Counter[str] = field(default_factory=Counter)
    undeclared: tuple[str, ...] = ()  # Rules for lack of which an op was skipped.
    # After a breach: what happened inside each op, and inside each step of the ending.
    details: list[list[str]] = field(default_factory=list)
    is_unfinished: bool = False  # The search's time ran out in the middle of it.

    @property
    def executed(self) -> int:
        """The number of ops that were not skipped."""
        return len(self.notes) - self.notes.count(SKIPPED)

    @property
    def is_hang(self) -> bool:
        """Whether a call was cut short. Until it is confirmed, the machine may just be slow."""
        return self.breach is not None and self.breach.property == "terminates"

    @property
    def is_from_thread(self) -> bool:
        """Whether a thread of the target raised, which it does in its own time."""
        return self.breach is not None and self.breach.message.startswith(THREAD)

    @property
    def is_blocked(self) -> bool:
        """Whether it is a hang that waits, or runs native code, rather than one that burns fuel."""
        if self.breach is None or not self.is_hang:
            return False
        return self.breach.evidence.get("stopped_by") != "fuel"
