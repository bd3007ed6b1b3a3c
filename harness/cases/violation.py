"""What is raised when a property does not hold."""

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
    names the kind of mismatch and never a request, a slot or a line number. The same
    holds for the cause, which tells apart bugs that share a signature. The harness adds the
    circumstances of the case to it, so a check that knows no more than those gives none.
    """

    def __init__(
        self,
        property: str,
        signature: str,
        message: str,
        stack: Sequence[str] = (),
        evidence: Mapping[str, str] | None = None,
        cause: str = "",
    ) -> None:
        super().__init__(f"{property}: {message}")
        self.property = property
        self.signature = signature
        self.cause = cause
        self.message = message
        self.stack = tuple(stack)
        self.evidence = dict(evidence or {})
