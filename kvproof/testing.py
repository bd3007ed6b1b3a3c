"""kvproof in a pytest suite."""

from kvproof.harness.execution import registry
from kvproof.harness.workflows.direct_calls import checked
from kvproof.harness.workflows.pytest_suites import machine_tests, regression_tests
from kvproof.reference.target import Target

__all__ = ["checked", "load_target", "machine_tests", "regression_tests"]


def load_target(name: str, *, source: str | None = None, device: str | None = None) -> Target:
    """Return the target that the command line knows by this name, with these flags."""
    flags = {"source": source, "device": device}
    given = {flag: value for flag, value in flags.items() if value}
    target, _ = registry.load_target(name, given)
    return target
