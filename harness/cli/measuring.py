"""Start what `--coverage` asks for."""

from argparse import Namespace
from collections.abc import Iterable
from typing import TYPE_CHECKING

from kvproof.harness.cases.results import Subject
from kvproof.reference.target import Target

if TYPE_CHECKING:
    from kvproof.harness.workflows.measurement import Measurement


def measurement_of(
    targets: Iterable[tuple[Target, Subject]], arguments: Namespace
) -> "Measurement | None":
    """Return None if no flag asks for one, and then spare the run the import of coverage.py."""
    if not arguments.coverage and not arguments.coverage_source:
        return None
    from kvproof.harness.workflows.measurement import Measurement

    return Measurement(targets, arguments.coverage_source or ())
