"""Tell a target that is stuck from one that is computing on a share of a core."""

import sys
from pathlib import Path

BUSY_SHARE_MIN = 0.1
"""With less of a core than this, a target counts as waiting."""

STRETCH_MAX = 4
"""However little of a core it gets, a target has at most this many times its patience."""

_TICKS_PER_SECOND = 100  # Linux gives every program its times in this unit.


def cpu_seconds_of(pid: int) -> float:
    """Return the time that a process has computed. Only Linux says, and elsewhere it is 0."""
    if sys.platform != "linux":
        return 0.0
    # The process's name comes first, and may have spaces.
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    user_ticks, system_ticks = int(fields[11]), int(fields[12])
    return (user_ticks + system_ticks) / _TICKS_PER_SECOND


def patience_used(silent_seconds: float, cpu_seconds: float) -> float:
    """A child that waits pays for all its silence, and one that computes for the time it got."""
    if cpu_seconds < silent_seconds * BUSY_SHARE_MIN:
        return silent_seconds
    return min(silent_seconds, max(cpu_seconds, silent_seconds / STRETCH_MAX))
