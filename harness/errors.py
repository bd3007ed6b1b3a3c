"""The two ways in which a run can end badly: the target's fault, or the user's."""

from collections.abc import Mapping, Sequence

PROPERTIES = (
    "terminates",
    "no-crash",
    "matches-spec",
    "right-kv",
    "sole-writer",
    "no-leak",
    "reuses",
    "admits",
    "bounded",
    "events",
    "progress",
)


class Violation(AssertionError):
    """A property does not hold.

    The signature tells one bug from another under the same property. Baselines store it, so it
    names the kind of mismatch and never a request, a slot or a line number.
    """

    def __init__(
        self,
        property: str,
        signature: str,
        message: str,
        stack: Sequence[str] = (),
        evidence: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(f"{property}: {message}")
        self.property = property
        self.signature = signature
        self.message = message
        self.stack = tuple(stack)
        self.evidence = dict(evidence or {})


class UsageError(Exception):
    """Bad usage, bad input or a broken adapter. The message says where, why and what to do."""
