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
