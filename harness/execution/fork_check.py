"""Tell a deadlock from a wait for a thread that the fork left behind."""

import threading

from kvproof.harness.cases.case import Outcome
from kvproof.harness.execution.single_case import run_guarded
from kvproof.reference.target import Target, UsageError


class CannotForkError(UsageError):
    """The target works in the process that loaded it, and not in a fork of that."""


def refuse_if_fork_is_to_blame(target: Target, outcome: Outcome, patience: float) -> None:
    """Raise `CannotForkError` if a call that waits for ever in a worker returns in this process."""
    breach = outcome.breach
    # Only a wait that the timer could end is safe to try with no watchdog.
    if breach is None or not breach.evidence.get("waits"):
        return
    threads = [each.name for each in threading.enumerate() if each != threading.current_thread()]
    if threads and not run_guarded(target, outcome.case, patience).is_hang:
        raise CannotForkError(
            f"{breach.message}. It waits for a thread that was started at import"
            f" ({', '.join(threads)}), and cases run in a forked process, which has none of those."
            " Start threads and pools in the constructor, or again in os.register_at_fork."
        )
