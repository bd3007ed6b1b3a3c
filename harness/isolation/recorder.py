"""Note which lines a target runs, in a file that outlives the process that ran them.

coverage.py's own tracer does not suit. It cannot share `sys.settrace` with fuel, it loses its lines
when a worker is killed, and it would slow the whole harness and count the judge's use of the spec.
"""

import fcntl
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from kvproof.reference.target import UsageError

Tracer = Callable[[FrameType, str, object], Any]


class Recorder:
    """Make it before forking. Each child then appends a line to the one file as it first runs."""

    def __init__(self, is_measured: Callable[[str], bool]) -> None:
        self._is_measured = is_measured  # It is given a file's real path.
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        fcntl.fcntl(self._file, fcntl.F_SETFL, os.O_APPEND)
        self._paths: dict[str, str | None] = {}  # By a code's file name. None if not measured.
        self._tracers: dict[int, Tracer | None] = {}  # By a code's id, as its hash is slow.
        self._codes: list[CodeType] = []  # Kept alive, so that no other code gets their ids.

    def trace(self, frame: FrameType, event: str, arg: object) -> Tracer | None:
        """For `sys.settrace`: return the frame's own tracer, or None if it has no line to show."""
        try:
            return self._tracers[id(frame.f_code)]
        except KeyError:
            return self._meet(frame.f_code)

    def hear(self, frame: FrameType, event: str) -> None:
        """Take an event from another trace function, which has the hook."""
        if tracer := self.trace(frame, event, None):
            tracer(frame, event, None)

    def lines(self) -> dict[str, set[int]]:
        """Return the lines that have run in any process, by the real path of their file."""
        descriptor = self._file.fileno()
        *entries, _ = os.pread(descriptor, os.fstat(descriptor).st_size, 0).split(b"\0")
        lines = defaultdict(set)
        for entry in entries:
            line, _, path = os.fsdecode(entry).partition(" ")
            lines[path].add(int(line))
        return dict(lines)

    def close(self) -> None:
        """Delete the file."""
        self._file.close()

    def _meet(self, code: CodeType) -> Tracer | None:
        if code.co_filename not in self._paths:
            real = os.path.realpath(code.co_filename)
            self._paths[code.co_filename] = real if self._is_measured(real) else None
        path = self._paths[code.co_filename]
        self._codes.append(code)
        self._tracers[id(code)] = self._tracer_for(code, path) if path else None
        return self._tracers[id(code)]

    def _tracer_for(self, code: CodeType, path: str) -> Tracer:
        self._write(path, code.co_firstlineno)  # A `def` line has run, but never gives an event.
        unseen = {line for _, _, line in code.co_lines() if line} - {code.co_firstlineno}

        def trace_lines(frame: FrameType, event: str, arg: object) -> Tracer:
            if frame.f_lineno in unseen and event == "line":
                self._write(path, frame.f_lineno)
                unseen.discard(frame.f_lineno)
            if not unseen:
                self._tracers[id(code)] = None
            return trace_lines

        return trace_lines

    def _write(self, path: str, line: int) -> None:
        try:
            self._file.write(os.fsencode(f"{line} {path}\0"))
        except OSError as error:  # Any other error would be taken for the target's.
            raise UsageError(f"coverage cannot be recorded: {error.strerror}") from None
